package setting

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"quoll/internal/tomlfile"
)

// ErrSkip from a setting's Parse leaves that one value out.
var ErrSkip = errors.New("the value is left out")

// Values are settings as they were typed. A single value is a list of one.
type Values map[Key][]string

// A Layer is the settings of one file, or of the flags.
type Layer struct {
	Values Values

	// File is nil for the flags.
	File *tomlfile.File

	// Untrusted says that a guest may have written the layer. It must not make us wait on a pipe or a device.
	Untrusted bool
}

// Blame says where the value that caused err was typed.
func (l Layer) Blame(key Key, err error) error {
	if l.File == nil {
		return fmt.Errorf("--%s: %w", key, err)
	}
	return fmt.Errorf("%s: %s: %w", l.File.Where(string(key), 0), key, err)
}

// HostPath makes a path absolute. In a file, a relative path starts at that file's directory.
func (l Layer) HostPath(path string) (string, error) {
	if path == "" {
		return "", errors.New("the path is empty")
	}
	if path == "~" || strings.HasPrefix(path, "~/") {
		home, err := os.UserHomeDir()
		return filepath.Join(home, path[1:]), err
	}
	if l.File != nil && !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(l.File.Name), path)
	}
	return filepath.Abs(path)
}

// Plain adapts a parser that does not care where a value was typed.
func Plain[T any](parse func(string) (T, error)) func(Layer, string) (T, error) {
	return func(_ Layer, text string) (T, error) { return parse(text) }
}

// A Flag describes the flag of a setting.
type Flag struct {
	Key          Key
	Form         Form
	Usage, Short string
	PerCommand   bool
}

// Flags returns the flags, in the table's order.
func (t Table[S]) Flags() []Flag {
	var flags []Flag
	for _, d := range t {
		if flag := d.flag(); flag.Usage != "" {
			flags = append(flags, flag)
		}
	}
	return flags
}

func (d Setting[S, T]) flag() Flag {
	return Flag{Key: d.Key, Form: d.Form, Usage: d.Usage, Short: d.Short, PerCommand: d.PerCommand}
}

// FileKeys returns the keys of a settings file. Decoding with them fills values.
func (t Table[S]) FileKeys(values Values) []tomlfile.Key {
	var keys []tomlfile.Key
	for _, d := range t {
		if flag := d.flag(); flag.Form != Derived && flag.Form != Tables {
			keys = append(keys, fileKey(flag.Key, flag.Form, values))
		}
	}
	return keys
}

// numberOrText takes a TOML number as well as a string.
type numberOrText struct{ text string }

// UnmarshalText implements encoding.TextUnmarshaler.
func (n *numberOrText) UnmarshalText(text []byte) error {
	n.text = string(text)
	return nil
}

func fileKey(key Key, form Form, values Values) tomlfile.Key {
	name := string(key)
	switch form {
	case Text, TextOrEmpty:
		return tomlfile.NewKey(name, func(text string) { values[key] = []string{text} })
	case Number:
		return tomlfile.NewKey(name, func(n numberOrText) { values[key] = []string{n.text} })
	case Switch:
		return tomlfile.NewKey(name, func(on bool) { values[key] = []string{strconv.FormatBool(on)} })
	case NumberList:
		return tomlfile.NewKey(name, func(list []numberOrText) {
			for _, n := range list {
				values[key] = append(values[key], n.text)
			}
		})
	default:
		return tomlfile.NewKey(name, func(texts []string) { values[key] = texts })
	}
}

// Apply parses a layer into s. A value replaces the one before it, and a list's items are added at its end.
func (t Table[S]) Apply(s *S, l Layer) error {
	for _, d := range t {
		if err := d.apply(s, l); err != nil {
			return err
		}
	}
	return nil
}

func (d Setting[S, T]) apply(s *S, l Layer) error {
	var parsed []T
	for _, text := range l.Values[d.Key] {
		if d.Form == Text || d.Form == Number {
			text = strings.TrimSpace(text)
			if text == "" {
				continue
			}
		}
		value, err := d.Parse(l, text)
		if errors.Is(err, ErrSkip) {
			continue
		}
		if err != nil {
			return l.Blame(d.Key, err)
		}
		parsed = append(parsed, value)
	}
	switch {
	case len(parsed) == 0:
	case d.List == nil || d.Form == Words:
		d.set(s, parsed)
	default:
		d.set(s, lastOfEach(slices.Concat(d.get(s), parsed)))
	}
	return nil
}

// lastOfEach drops each item that comes again later.
func lastOfEach[T any](items []T) []T {
	seen := map[string]bool{}
	var kept []T
	for _, item := range slices.Backward(items) {
		if id := identity(item); !seen[id] {
			seen[id] = true
			kept = append(kept, item)
		}
	}
	slices.Reverse(kept)
	return kept
}
