#!/bin/sh
# Makes a Debian guest one that installs with dnf, from a repository with two versions of the package greeter.
set -eu
cd /tmp
for version in 1.0 2.0; do
	cat >greeter.spec <<SPEC
Name: greeter
Version: $version
Release: 1
Summary: Greets
License: none
BuildArch: noarch
Provides: greeting
%description
%install
mkdir -p %{buildroot}/opt
echo $version >%{buildroot}/opt/greeter
%files
/opt/greeter
SPEC
	rpmbuild --quiet -bb --define '_rpmdir /srv/rpms' --define '__os_install_post %nil' greeter.spec
done
createrepo_c --quiet /srv/rpms
mkdir -p /etc/yum.repos.d /etc/dnf/vars
echo 1 >/etc/dnf/vars/releasever
printf '[local]\nname=local\nbaseurl=file:///srv/rpms\ngpgcheck=0\n' >/etc/yum.repos.d/local.repo
rm /usr/bin/apt-get
