package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"quoll/internal/policy/grant"
	"quoll/internal/readfile"
	"quoll/internal/tomlfile"
)

// fileVersion is the newest format of a -f file.
const fileVersion = 1

// A Value is a setting as it was typed. In a file it may be a bare number.
type Value struct{ Text string }

// UnmarshalText implements encoding.TextUnmarshaler.
func (v *Value) UnmarshalText(text []byte) error {
	v.Text = string(text)
	return nil
}

func texts(values []Value) (list []string) {
	for _, value := range values {
		list = append(list, value.Text)
	}
	return list
}

// A Layer is the settings of one file, or of the flags, as they were typed. Each key is a flag's name.
type Layer struct {
	Version    int      `toml:"version"`
	Image      string   `toml:"image"`
	CPUs       Value    `toml:"cpus"`
	Memory     Value    `toml:"memory"`
	Disk       Value    `toml:"disk"`
	Share      []string `toml:"share"`
	Hide       []string `toml:"hide"`
	Private    []string `toml:"private"`
	Unprotect  []string `toml:"unprotect"`
	Include    []string `toml:"include"`
	Allow      []string `toml:"allow"`
	Resolve    []string `toml:"resolve"`
	Publish    []Value  `toml:"publish"`
	Secret     []string `toml:"secret"`
	Git        []string `toml:"git"`
	CA         []string `toml:"ca"`
	Hypervisor string   `toml:"hypervisor"`
	Accel      string   `toml:"accel"`
	Command    []string `toml:"command"`
	Env        []string `toml:"env"`
	User       Value    `toml:"user"`
	Workdir    string   `toml:"workdir"`
	Timeout    Value    `toml:"timeout"`
	Entrypoint *string  `toml:"entrypoint"`
	Volume     []string `toml:"volume"`
	Ask        *bool    `toml:"ask"`
	AskTimeout Value    `toml:"ask-timeout"`
	Clipboard  *bool    `toml:"clipboard"`

	// Only a file has these.
	HTTP          []RuleTable         `toml:"http"`
	SecretHeaders map[string][]string `toml:"secret_headers"`

	file      *tomlfile.File // nil for the flags
	untrusted bool
}

// Untrusted marks settings that a guest may have written. They cannot name a pipe or a device, which could block us.
func (l Layer) Untrusted() Layer {
	l.untrusted = true
	return l
}

// ReadFile reads a -f file.
func ReadFile(name string) (Layer, error) {
	data, err := readfile.FileOrPipe(name, readfile.MaxSettings)
	if err != nil {
		return Layer{}, fmt.Errorf("cannot read the settings: %w", err)
	}
	return ParseFile(name, data)
}

// ParseFile is ReadFile, for what has been read already.
func ParseFile(name string, data []byte) (Layer, error) {
	layer := Layer{Version: fileVersion}
	file, err := tomlfile.Decode(name, data, &layer)
	if err != nil {
		return Layer{}, fmt.Errorf("%w\nhint: the keys are the long flags of `quoll run --help`, command, [secret_headers], and [[http]] with host, methods, paths, per_minute and name", err)
	}
	layer.file = &file
	if err := file.CheckVersion(layer.Version, fileVersion); err != nil {
		return Layer{}, err
	}
	return layer, nil
}

// Defaults returns the settings of a VM that asks for nothing.
func Defaults() Spec {
	s := Spec{Image: BaseImage, CPUs: min(runtime.NumCPU(), 4), MemoryBytes: 2 << 30, DiskBytes: 20 << 30, Hypervisor: "auto", Accel: "auto"}
	s.FillLists()
	return s
}

// With applies layers in order. Each replaces values and adds to lists.
func (s Spec) With(layers ...Layer) (Spec, error) {
	for _, layer := range layers {
		if err := layer.apply(&s); err != nil {
			return Spec{}, err
		}
	}
	return s, s.Check()
}

// maxCAs bounds the files that one layer has us read.
const maxCAs = 32

func (l Layer) apply(s *Spec) error {
	if len(l.CA) > maxCAs {
		return l.blame("ca", fmt.Errorf("name at most %d files; one file can hold many certificates", maxCAs))
	}
	if len(l.Command) > 0 {
		s.Command = l.Command
	}
	s.Entrypoint, s.Ask = cmp.Or(l.Entrypoint, s.Entrypoint), *cmp.Or(l.Ask, &s.Ask)
	if l.Clipboard != nil {
		s.Clipboard = *l.Clipboard
	}
	for _, err := range []error{
		set(l, "image", l.Image, &s.Image, func(name string) (string, error) { return name, CheckImageName(name) }),
		set(l, "cpus", l.CPUs.Text, &s.CPUs, ParseCPUs),
		set(l, "memory", l.Memory.Text, &s.MemoryBytes, ParseMemory),
		set(l, "disk", l.Disk.Text, &s.DiskBytes, ParseDisk),
		set(l, "hypervisor", l.Hypervisor, &s.Hypervisor, ParseHypervisor),
		set(l, "accel", l.Accel, &s.Accel, OneOf("auto", "kvm", "tcg")),
		set(l, "user", l.User.Text, &s.User, func(user string) (string, error) { return user, nil }),
		set(l, "workdir", l.Workdir, &s.Workdir, guestPath),
		set(l, "timeout", l.Timeout.Text, &s.TimeoutSeconds, parseTimeout),
		set(l, "ask-timeout", l.AskTimeout.Text, &s.AskSeconds, parseAskTimeout),
		add(l, "share", l.Share, &s.Shares, l.parseShare),
		add(l, "volume", l.Volume, &s.Volumes, parseVolume),
		add(l, "hide", l.Hide, &s.Hide, parseGlob),
		add(l, "private", l.Private, &s.Private, parseGlob),
		add(l, "unprotect", l.Unprotect, &s.Unprotect, parseGlob),
		add(l, "include", l.Include, &s.Include, parseGlob),
		add(l, "allow", l.Allow, &s.Allow, parseGrant),
		add(l, "resolve", l.Resolve, &s.Resolve, canonical(grant.ParsePin)),
		add(l, "publish", texts(l.Publish), &s.Publish, parsePort),
		add(l, "secret", l.Secret, &s.Secrets, parseSecret),
		add(l, "git", l.Git, &s.Git, parseRepository),
		l.addRules(s), l.addSecretHeaders(s),
		add(l, "ca", l.CA, &s.CAs, l.ReadCA),
		add(l, "env", l.Env, &s.Env, parseEnv),
	} {
		if err != nil {
			return err
		}
	}
	return nil
}

func (l Layer) blame(key string, err error) error {
	if l.file == nil {
		return fmt.Errorf("--%s: %w", key, err)
	}
	return fmt.Errorf("%s: %s: %w", l.file.Where(key, 0), key, err)
}

func set[T any](l Layer, key, text string, into *T, parse func(string) (T, error)) (err error) {
	if text = strings.TrimSpace(text); text == "" {
		return nil
	}
	if *into, err = parse(text); err != nil {
		return l.blame(key, err)
	}
	return nil
}

// errUnset makes add leave a value out.
var errUnset = errors.New("unset")

func add[T comparable](l Layer, key string, texts []string, into *[]T, parse func(string) (T, error)) error {
	for _, text := range texts {
		value, err := parse(text)
		if errors.Is(err, errUnset) {
			continue
		} else if err != nil {
			return l.blame(key, err)
		}
		*into = append(slices.DeleteFunc(*into, func(old T) bool { return old == value }), value)
	}
	return nil
}

// hostPath makes a path absolute. In a file, it is relative to that file.
func (l Layer) hostPath(path string) (string, error) {
	if path == "" {
		return "", errors.New("the path is empty")
	}
	if path == "~" || strings.HasPrefix(path, "~/") {
		home, err := os.UserHomeDir()
		return filepath.Join(home, path[1:]), err
	}
	if l.file != nil && !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(l.file.Name), path)
	}
	return filepath.Abs(path)
}

func canonical[T fmt.Stringer](parse func(string) (T, error)) func(string) (string, error) {
	return func(text string) (string, error) {
		value, err := parse(text)
		return value.String(), err
	}
}

// parseGrant leaves a preset as it is, to be expanded once the VM's shares are known.
func parseGrant(text string) (string, error) {
	if text = strings.TrimSpace(text); strings.HasPrefix(text, "@") {
		return text, nil
	}
	return canonical(grant.Parse)(text)
}

// OneOf returns a parser for a choice of words.
func OneOf(choices ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		if choice := strings.ToLower(text); slices.Contains(choices, choice) {
			return choice, nil
		}
		return "", fmt.Errorf("this release has %s, not %q", strings.Join(choices, ", "), text)
	}
}

// ParseCPUs reads --cpus.
func ParseCPUs(text string) (int, error) {
	const most = 64
	cpus, err := strconv.Atoi(text)
	if err != nil || cpus < 1 || cpus > most {
		return 0, fmt.Errorf("give a whole number from 1 to %d, not %q", most, text)
	}
	return cpus, nil
}
