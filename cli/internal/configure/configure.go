// Package configure turns what a user has typed into a VM's record. It lays files and flags over the defaults,
// expands presets such as @npm, and asks before it believes a project's file or an image's word.
package configure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/config"
	"quoll/cli/internal/config/setting"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/workdir"
)

// Options are the settings that a command was given.
type Options struct {
	// Files are the -f files, in order. Flags come after them.
	Files []string
	Flags config.Layer

	// EnvFiles have variables, which come before those of the flags.
	EnvFiles []string

	// These are -t, -T, -i and -n. Only to a kept VM's own command does Interactive mean something.
	TTY, NoTTY, Interactive, NoStdin bool
}

// WantsTerminal reports whether a command that runs now is to have a terminal.
func (o Options) WantsTerminal() bool {
	return o.TTY || !o.NoTTY && !o.NoStdin && attach.HasTerminal()
}

// Layers reads the files, and returns them and then the flags, with the command if there is one.
func (o Options) Layers(command []string) ([]config.Layer, error) {
	if o.TTY && o.NoTTY {
		return nil, errors.New("-t asks for a terminal and -T for none; give one of them")
	}
	var layers []config.Layer
	for _, name := range o.Files {
		layer, err := config.ReadFile(name)
		if err != nil {
			return nil, err
		}
		layers = append(layers, layer)
	}
	flags := config.NewLayer(o.Flags.Values)
	flags.Values[config.KeyCommand] = command
	for _, name := range slices.Backward(o.EnvFiles) {
		variables, err := readEnvFile(name)
		if err != nil {
			return nil, fmt.Errorf("--env-file: %w", err)
		}
		flags.Values[config.KeyEnv] = slices.Concat(variables, flags.Values[config.KeyEnv])
	}
	return append(layers, flags), nil
}

// Defaults returns the machine's defaults, with the user's settings.toml and then the layers over them.
func Defaults(m vm.Manager, layers ...config.Layer) (config.Spec, error) {
	users, err := config.ReadSettings(m.ConfigPath("settings.toml"))
	if err != nil {
		return config.Spec{}, err
	}
	return m.Limits.Defaults().With(slices.Insert(layers, 0, users)...)
}

// NewRecord returns the record of a VM that is to be made with those options.
func NewRecord(ctx context.Context, m vm.Manager, o Options, command []string) (store.Record, error) {
	layers, err := o.Layers(command)
	if err != nil {
		return store.Record{}, err
	}
	s, err := Defaults(m, layers...)
	if err != nil {
		return store.Record{}, err
	}
	if err := checkNotForAgents(s); err != nil {
		return store.Record{}, err
	}
	s, err = Complete(ctx, m, s, "")
	if err != nil {
		return store.Record{}, err
	}
	s, err = WithEngine(ctx, m, s, o.Flags.Values)
	if err != nil {
		return store.Record{}, err
	}
	record := vm.NewRecord(s)
	record.CommandFolder = workdir.InGuest(s)
	record.CommandTerminal = o.TTY
	record.CommandStdin = o.Interactive
	return record, nil
}

// A Change is what `quoll update` was given.
type Change struct {
	Options
	Removals setting.Removals
	Command  []string
}

// UpdatedRecord returns the record that a VM is to have after a change.
func UpdatedRecord(ctx context.Context, m vm.Manager, record store.Record, change Change) (store.Record, error) {
	layers, err := change.Layers(change.Command)
	if err != nil {
		return record, err
	}
	s, err := record.Settings.Updated(change.Removals, layers...)
	if err != nil {
		return record, err
	}
	s, err = Complete(ctx, m, s, record.ImageDigest)
	if err != nil {
		return record, err
	}
	if record.Agent == nil {
		if err := checkNotForAgents(s); err != nil {
			return record, err
		}
	}
	s, err = WithEngine(ctx, m, s, change.Flags.Values)
	if err != nil {
		return record, err
	}
	record.Settings = s
	if record.Agent != nil {
		left := maps.Clone(record.Agent.FromMCP)
		maps.DeleteFunc(left, func(name string, _ config.Spec) bool { return !slices.Contains(s.MCP, name) })
		record.FollowServers(left)
	}
	if s.Workdir != "" {
		record.CommandFolder = s.Workdir
	} else if !isInShare(s, record.CommandFolder) {
		record.CommandFolder = ""
	}
	record.CommandTerminal = (record.CommandTerminal || change.TTY) && !change.NoTTY
	record.CommandStdin = (record.CommandStdin || change.Interactive) && !change.NoStdin
	return record, nil
}

func isInShare(s config.Spec, guestPath string) bool {
	return slices.ContainsFunc(s.Shares, func(share config.Share) bool {
		_, inside := config.Within(share.Guest, guestPath)
		return inside
	})
}

// Complete fills in what settings ask of this machine: the git author, the rules that --git brings, and what
// each preset stands for. The digest names the image's disk, if the VM has been made.
func Complete(ctx context.Context, m vm.Manager, s config.Spec, imageDigest string) (config.Spec, error) {
	if len(s.Clones()) > 0 {
		s.GitAuthor = Committer(s)
	} else if len(s.Git) > 0 && s.GitAuthor == (config.Author{}) {
		s.GitAuthor = gitAuthor(s)
	}
	s.StorageRules = slices.DeleteFunc(s.StorageRules, func(rule config.Rule) bool {
		return strings.HasPrefix(rule.Name, config.GitRulePrefix)
	})
	for _, repository := range s.Git {
		s.StorageRules = append(s.StorageRules, m.Limits.CapStorageRules(repository.StorageRules())...)
	}
	return NewExpander(m, s, imageDigest).Settings(ctx, s)
}

// gitAuthor is who the user's own git settings say that they are in the working directory.
func gitAuthor(s config.Spec) config.Author {
	dir, _ := workdir.Real() // To git, "" is no directory.
	get := func(key string) string {
		return workdir.Projects(s).Output("git", "-C", dir, "config", "--global", "--includes", "--get", key)
	}
	return config.Author{Name: get("user.name"), Email: get("user.email")}
}

// Committer returns the user's git identity, or a stand-in for what that lacks, so that a guest can commit.
func Committer(s config.Spec) config.Author {
	author := gitAuthor(s)
	return config.Author{
		Name:  cmp.Or(author.Name, config.NoAuthor.Name),
		Email: cmp.Or(author.Email, config.NoAuthor.Email),
	}
}
