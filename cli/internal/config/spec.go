// Package config turns flags and -f files into a VM's settings, and checks them.
package config

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"quoll/internal/ipc/filewire"
)

// BaseImage names the built-in image.
const BaseImage = "base"

// A Spec is a VM's settings, checked and in one spelling. A kept VM stores it as JSON.
type Spec struct {
	Image       string   `json:"image"`
	CPUs        int      `json:"cpus"`
	MemoryBytes int64    `json:"memory_bytes"`
	DiskBytes   int64    `json:"disk_bytes"`
	Shares      []Share  `json:"shares"`
	Allow       []string `json:"allow"`
	Resolve     []string `json:"resolve"`
	Publish     []Port   `json:"publish"`
	Secrets     []Secret `json:"secrets"`
	CAs         []CA     `json:"cas"`
	Hypervisor  string   `json:"hypervisor"`
	Accel       string   `json:"accel"`
	Process

	Hide      []string `json:"hide"`
	Private   []string `json:"private"`
	Unprotect []string `json:"unprotect"`
	Include   []string `json:"include"`

	// These two are found by `quoll agent`, for a folder that is no clone. Each is a path on the host.
	// Withheld are files that commonly hold keys. Tracked are private folders that are shared all the same.
	Withheld []string `json:"withheld"`
	Tracked  []string `json:"tracked"`

	SecretHeaders []SecretHeader `json:"secret_headers"`
	HTTP          []Rule         `json:"http"`
	Git           []Repository   `json:"git"`
	GitAuthor     Author         `json:"git_author"`
	APIs          []API          `json:"apis"` // Only `quoll agent` sets these.

	// Mirrors come with presets such as @npm.
	Mirrors []Mirror `json:"mirrors"`

	// StorageRules open the paths to which a registry or a git host sends its clients for large files.
	// Each is named after the preset or the --git that it came with.
	StorageRules []Rule `json:"storage_rules"`

	Volumes []Volume `json:"volumes"`

	// Clipboard lets the guest write the clipboard of a terminal that shows its output.
	Clipboard bool `json:"clipboard"`

	// With Ask, a connection that has no grant is held, unless its grant is among the Never.
	Ask        bool     `json:"ask"`
	AskSeconds float64  `json:"ask_seconds,omitempty"`
	Never      []string `json:"never"`
}

// A Process is how to run a command.
type Process struct {
	Command        []string `json:"command"`
	Env            []string `json:"env"`
	User           string   `json:"user"`
	Workdir        string   `json:"workdir"`
	TimeoutSeconds float64  `json:"timeout_seconds"`

	// Entrypoint, if set, replaces the image's. An empty one is none.
	Entrypoint *string `json:"entrypoint,omitempty"`
}

// A Share is a folder of the host's that the guest sees.
type Share struct {
	// Host has no link in it. If it has one at a later start, a guest may have planted it.
	Host  string `json:"host"`
	Guest string `json:"guest"`
	Mode  string `json:"mode"`
}

// The modes in which the guest's changes go to a layer over the folder. Those of the second are thrown away.
const (
	Review = "review"
	Tmp    = "tmp"
)

// Clone is the mode in which the guest has its own clone of a repository, and fsd serves nothing.
const Clone = "clone"

// Holds reports whether the guest's changes wait for the user to apply them.
func (s Share) Holds() bool { return s.Mode == Review || s.Mode == Clone }

// Key names a clone on the guest's disk, and in the host's state.
func (s Share) Key() string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(s.Host+"\x00"+s.Guest))) }

// Clones returns the shares in clone mode.
func (s Spec) Clones() []Share {
	return slices.DeleteFunc(slices.Clone(s.Shares), func(share Share) bool { return share.Mode != Clone })
}

// Served returns the others.
func (s Spec) Served() []Share {
	return slices.DeleteFunc(slices.Clone(s.Shares), func(share Share) bool { return share.Mode == Clone })
}

// Layered reports whether the share is in one of those modes.
func (s Share) Layered() bool { return s.Mode == Review || s.Mode == Tmp }

// Globs makes those that start with the share's own path, at either side, start at its root.
func (s Share) Globs(typed []string) (globs []string) {
	for _, glob := range typed {
		globs = append(globs, glob)
		for _, root := range []string{s.Host, s.Guest} {
			if rest, inside := strings.CutPrefix(glob, root+"/"); inside && rest != "" {
				globs = append(globs, "/"+rest)
			}
		}
	}
	return globs
}

// Writable reports whether the guest may change the host's folder.
func (s Share) Writable() bool { return s.Mode == "rw" }

// A Secret binds a variable's value to an origin. It never holds the value.
type Secret struct {
	Name   string `json:"name"`
	Origin string `json:"origin"`
}

// A CA is certificates to trust, as they were when the file was read.
type CA struct {
	File string `json:"file"`
	PEM  string `json:"pem"`
}

// FillLists makes each list the Spec's own, and gives JSON an empty one for each that is nil.
func (s *Spec) FillLists() {
	s.Shares, s.Publish, s.Secrets, s.CAs, s.Volumes = own(s.Shares), own(s.Publish), own(s.Secrets), own(s.CAs), own(s.Volumes)
	s.SecretHeaders, s.HTTP, s.Git, s.APIs = own(s.SecretHeaders), own(s.HTTP), own(s.Git), own(s.APIs)
	s.Mirrors, s.StorageRules = own(s.Mirrors), own(s.StorageRules)
	for _, list := range []*[]string{&s.Allow, &s.Resolve, &s.Hide, &s.Private, &s.Unprotect, &s.Include, &s.Withheld, &s.Tracked, &s.Command, &s.Env, &s.Never} {
		*list = own(*list)
	}
}

func own[T any](list []T) []T { return append([]T{}, list...) }

// Grants is Allow, and the origins that have a secret or a rule.
func (s Spec) Grants() []string { return slices.Concat(s.Allow, s.Implied()) }

// HasSecret reports whether that variable is bound to any origin.
func (s Spec) HasSecret(name string) bool {
	return slices.ContainsFunc(s.Secrets, func(secret Secret) bool { return secret.Name == name })
}

// Union appends the items that list lacks.
func Union[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// WritableFolders returns the host's folders that the guest can write.
func (s Spec) WritableFolders() (folders []string) {
	for _, share := range s.Shares {
		if share.Writable() {
			folders = append(folders, share.Host)
		}
	}
	return folders
}

// GuestPath returns where the guest sees a host folder whose path has no link in it.
func (s Spec) GuestPath(host string) (guest string, shared bool) {
	closest := -1
	for _, share := range s.Shares {
		if rest, inside := Within(share.Host, host); inside && len(share.Host) > closest {
			guest, closest = filepath.Join(share.Guest, rest), len(share.Host)
		}
	}
	return guest, closest >= 0
}

// Within reports whether path is folder or lies under it, and returns the rest of it.
func Within(folder, path string) (string, bool) {
	rest, err := filepath.Rel(folder, path)
	return rest, err == nil && filepath.IsLocal(rest)
}

// Check finds settings that are each fine, but not together.
func (s Spec) Check() error {
	if len(s.Shares) > filewire.MaxShares {
		return fmt.Errorf("a VM can have at most %d shares; share a folder that holds several", filewire.MaxShares)
	}
	for i, a := range s.Shares {
		for j, b := range s.Shares {
			if i < j && a.Guest == b.Guest {
				return fmt.Errorf("%s and %s are both shared at %s; give each its own place, as HOST:GUEST", a.Host, b.Host, a.Guest)
			}
			if _, inside := Within(a.Host, b.Host); inside && a.Writable() && !b.Writable() {
				return fmt.Errorf("%s cannot be read-only, in review or a clone: the guest can change it through the writable share of %s", b.Host, a.Host)
			}
		}
	}
	return cmp.Or(checkPorts(s.Publish), s.checkVolumes(), s.checkSecretHeaders(), s.CheckEnv(s.Env))
}

// CheckEnv refuses to set a variable that is a secret's, since a bare -e would copy the real key.
func (s Spec) CheckEnv(env []string) error {
	for _, secret := range s.Secrets {
		if slices.ContainsFunc(env, func(v string) bool { return strings.HasPrefix(v, secret.Name+"=") }) {
			return fmt.Errorf("%s is a secret, so the guest gets a placeholder for it; leave out -e %[1]s", secret.Name)
		}
	}
	return nil
}

var (
	vmName     = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]{0,62}$`)
	imageName  = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.:/@-]{0,254}$`)
	secretName = regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_]{0,127}$`)
)

func checkName(syntax *regexp.Regexp, name, problem string) error {
	if syntax.MatchString(name) {
		return nil
	}
	return errors.New(fmt.Sprintf("%q ", name) + problem)
}

// CheckVMName refuses what cannot name a VM.
func CheckVMName(name string) error {
	return checkName(vmName, name, "cannot name a VM: start with a letter or digit, and use up to 63 of those, '_', '.' and '-'")
}

// CheckVolumeName refuses what cannot name a volume.
func CheckVolumeName(name string) error {
	return checkName(vmName, name, "cannot name a volume: start with a letter or digit, and use up to 63 of those, '_', '.' and '-'")
}

// CheckSnapshotName refuses what cannot name a snapshot.
func CheckSnapshotName(name string) error {
	return checkName(vmName, name, "cannot name a snapshot: start with a letter or digit, and use up to 63 of those, '_', '.' and '-'")
}

// CheckImageName refuses what cannot name an image.
func CheckImageName(name string) error {
	return checkName(imageName, name, "cannot name an image: start with a letter or digit, and use up to 255 of those and _.:/@-")
}

// CheckSecretName refuses what cannot name a secret.
func CheckSecretName(name string) error {
	return checkName(secretName, name, "cannot name a secret: use the name of a variable, such as API_KEY")
}
