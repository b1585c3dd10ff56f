package recipe

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"path"
	"regexp"
	"strings"
	"unicode/utf8"

	"sandbar.dev/sandbar/api/v1alpha1"
)

type kind string

const (
	kindRun      kind = "run"
	kindPackages kind = "packages"
	kindFile     kind = "file"
	kindUser     kind = "user"
	kindGit      kind = "git"
	kindService  kind = "service"
	kindReboot   kind = "reboot"
)

func kindOf(step Step) kind {
	switch {
	case len(step.Packages) > 0:
		return kindPackages
	case step.File != nil:
		return kindFile
	case step.User != nil:
		return kindUser
	case step.Git != nil:
		return kindGit
	case step.Service != nil:
		return kindService
	case step.Reboot != nil:
		return kindReboot
	default:
		return kindRun
	}
}

// action returns the library call that does a step's work.
func (s *script) action(step Step) string {
	switch kindOf(step) {
	case kindPackages:
		return s.call("install_packages", step.Packages...)
	case kindFile:
		return s.file(step.File)
	case kindUser:
		return s.user(step.User)
	case kindGit:
		return s.git(step)
	case kindService:
		return s.service(step)
	case kindReboot:
		return s.call("reboot_guest")
	default:
		return s.call("run_script", append([]string{step.Run}, interpreter(step.Run)...)...)
	}
}

var shebangPattern = regexp.MustCompile(`^#![ \t]*(\S+)[ \t]*(.*?)[ \t]*(\n|$)`)

// interpreter splits a #! line as the kernel does. The library calls it by name, because /run forbids execution.
func interpreter(text string) []string {
	match := shebangPattern.FindStringSubmatch(text)
	switch {
	case match == nil:
		return nil
	case match[2] == "":
		return match[1:2]
	default:
		return match[1:3]
	}
}

func (s *script) file(f *v1alpha1.FileStep) string {
	args := []string{path.Clean(string(f.Path)), string(f.Owner), string(f.Group), f.Mode}
	switch {
	case f.State == v1alpha1.FileAbsent:
		return s.call("file_absent", args[0])
	case f.State == v1alpha1.FileDirectory:
		return s.call("file_directory", args...)
	case f.Link != "":
		return s.call("file_link", append(args, f.Link)...)
	case f.URL != "":
		return s.call("file_content", append(args, strings.ToLower(f.SHA256), s.call("print_download"), f.URL)...)
	}
	var content string
	if f.Content != nil {
		content = *f.Content
	}
	args = append(args, fmt.Sprintf("%x", sha256.Sum256([]byte(content))))
	if utf8.ValidString(content) && !strings.Contains(content, "\x00") {
		return s.call("file_content", append(args, s.call("print_text"), content)...)
	}
	return s.call("file_content", append(args, s.call("print_base64"), base64.StdEncoding.EncodeToString([]byte(content)))...)
}

func (s *script) user(u *v1alpha1.UserStep) string {
	// Several steps may describe one account. None takes back what another grants.
	var granted []v1alpha1.AuthorizedKey
	sudo := "revoke"
	for _, run := range s.delivery.Runs {
		for _, step := range run.Steps {
			if step.User != nil && step.User.Name == u.Name {
				granted = append(granted, step.User.SSHAuthorizedKeys...)
				if step.User.Sudo {
					sudo = "keep"
				}
			}
		}
	}
	if u.Sudo {
		sudo = "grant"
	}
	var uid, home string
	if u.UID != nil {
		uid = fmt.Sprint(*u.UID)
	}
	if u.Home != "" {
		home = path.Clean(string(u.Home))
	}
	groups := make([]string, len(u.Groups))
	for i, group := range u.Groups {
		groups[i] = string(group)
	}
	name := string(u.Name)
	return strings.Join([]string{
		s.call("user_account", name, uid, home, string(u.Shell), flag(u.System)),
		s.call("user_groups", append([]string{name}, groups...)...),
		// sudo passes over files with a dot in their name.
		s.call("user_sudo", name, "/etc/sudoers.d/sandbar-"+strings.ReplaceAll(name, ".", "+"), sudo),
		s.call("user_keys", name, keyIDs(granted), keyLines(u.SSHAuthorizedKeys)),
	}, "\n\t")
}

var keyPattern = regexp.MustCompile(`(?:^|\s)(?:ssh|ecdsa|sk)-[^\s"]+\s+([^\s"]+)(?:\s|$)`)

// keyID is the key itself, without options and comment.
func keyID(key v1alpha1.AuthorizedKey) string {
	id := "none"
	for _, match := range keyPattern.FindAllStringSubmatch(string(key), -1) {
		if id = match[1]; strings.HasPrefix(id, "AAAA") { // as every real key does, unlike a word in an option
			break
		}
	}
	return id
}

func keyIDs(keys []v1alpha1.AuthorizedKey) string {
	ids := make([]string, len(keys))
	for i, key := range keys {
		ids[i] = keyID(key)
	}
	return lines(ids)
}

// keyLines returns "ID LINE" for each key.
func keyLines(keys []v1alpha1.AuthorizedKey) string {
	entries := make([]string, len(keys))
	for i, key := range keys {
		entries[i] = keyID(key) + " " + strings.TrimSpace(string(key))
	}
	return lines(entries)
}

var httpOriginPattern = regexp.MustCompile(`^https?://[^/]+`)

func (s *script) git(step Step) string {
	var credentials string
	if step.GitPassword != "" {
		credentials = exports([]v1alpha1.EnvVar{
			{Name: "SANDBAR_GIT_ORIGIN", Value: httpOriginPattern.FindString(step.Git.URL)},
			{Name: "SANDBAR_GIT_USERNAME", Value: cmp.Or(step.GitUsername, "x-access-token")},
			{Name: "SANDBAR_GIT_PASSWORD", Value: step.GitPassword},
		})
	}
	return s.call("git_checkout", path.Clean(string(step.Git.Path)), step.Git.URL, step.Git.Ref, credentials)
}

func (s *script) service(step Step) string {
	service := step.Service
	started := service.State != v1alpha1.ServiceStopped
	enabled := started
	if service.Enabled != nil {
		enabled = *service.Enabled
	}
	name := strings.TrimSuffix(service.Name, ".service")
	converge := s.call("converge_service", name, flag(started), flag(enabled))
	if service.Command == "" {
		return converge
	}
	args := []string{name, quote(service.Command)}
	if step.WorkingDir != "" {
		args = append(args, quote(string(step.WorkingDir)))
	}
	return s.call("define_service", args...) + "\n\t" + converge
}
