package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"sandbar.dev/sandbar/hack/cluster"
	"sandbar.dev/sandbar/hack/localvirt"
	"sandbar.dev/sandbar/hack/setup"
	"sandbar.dev/sandbar/hack/simulated"
)

// settings are what a user can choose.
type settings struct {
	Guest  localvirt.Kind
	Online bool
}

func readSettings() (settings, error) {
	online := os.Getenv("ONLINE")
	s := settings{Guest: cmp.Or(localvirt.Kind(os.Getenv("GUEST")), localvirt.VM), Online: online == "1"}
	switch {
	case !slices.Contains([]localvirt.Kind{localvirt.VM, localvirt.Container, simulated.Kind}, s.Guest):
		return s, fmt.Errorf("GUEST is %q: use vm, container or simulated", s.Guest)
	case !slices.Contains([]string{"", "0", "1"}, online):
		return s, fmt.Errorf("ONLINE is %q: use 1, or leave it out", online)
	case s.Online && s.Guest != localvirt.VM:
		return s, errors.New("ONLINE=1 needs GUEST=vm: other guests have no network and cannot boot a disk image")
	case s.Guest == localvirt.Container && os.Geteuid() != 0:
		return s, errors.New("GUEST=container needs root")
	}
	return s, nil
}

func (s settings) String() string {
	if s.Online {
		return fmt.Sprintf("GUEST=%s ONLINE=1", s.Guest)
	}
	return fmt.Sprintf("GUEST=%s", s.Guest)
}

func (h home) up(ctx context.Context) error {
	want, err := readSettings()
	if err != nil {
		return err
	}
	running, err := h.running()
	switch {
	case err != nil:
		return err
	case running != nil && running.Settings != want && os.Getenv("GUEST")+os.Getenv("ONLINE") != "":
		return fmt.Errorf("the cluster is running with %s: run make down first", running.Settings)
	case running != nil:
		fmt.Printf("The local cluster is already up (%s). To restart it with changed code: make down up\n", running.Settings)
		return nil
	}
	if err := prepare(ctx, want); err != nil {
		return err
	}
	fmt.Println("Starting etcd, kube-apiserver, kube-controller-manager, localvirt and the manager ...")
	if err := h.spawn(ctx); err != nil {
		return err
	}
	fmt.Printf("The local cluster is up (%s). Use it with: . .local/env\n", want)
	if !want.Online {
		fmt.Printf("It is offline: %s and :13 are disks built on this machine, and guests have no route out.\n", cluster.Debian12)
	}
	return nil
}

// prepare does the slow work in the foreground, where progress shows and sudo can ask for a password.
func prepare(ctx context.Context, want settings) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		fmt.Println("Building the manager, the agent and the plugin ...")
		for _, binary := range []cluster.Binary{cluster.ManagerBinary, cluster.AgentBinary, cluster.PluginBinary} {
			if _, err := cluster.Build(ctx, binary); err != nil {
				return err
			}
		}
		_, err := setup.KubeVirtCRDs(ctx)
		return err
	})
	group.Go(func() error {
		if _, err := setup.Tools(ctx); err != nil {
			return err
		}
		return prepareGuests(ctx, want)
	})
	return group.Wait()
}

func prepareGuests(ctx context.Context, want settings) (err error) {
	switch {
	case want.Guest == simulated.Kind:
		return nil
	case want.Online:
		return setup.HostPackages(ctx)
	case want.Guest == localvirt.Container:
		_, err = setup.Root(ctx, setup.Debian12)
		return err
	}
	// Root can leave Debian 13 until a VM asks for it.
	if _, err = setup.VMDisk(ctx, setup.Debian12); err == nil && os.Geteuid() != 0 {
		_, err = setup.VMDisk(ctx, setup.Debian13)
	}
	return err
}
