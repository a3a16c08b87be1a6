package toolchain

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/config/setting"
	"quoll/cli/internal/configure"
	"quoll/cli/internal/dockerfile"
	"quoll/cli/internal/vm"
)

// trustKey names the record of what the user has agreed to in a project's dev container. It is no directory's path.
func trustKey(dir string) string { return filepath.Join(dir, "devcontainer.json") + "\n" }

// HasBeenTrusted reports whether the user has ever agreed to a project's dev container.
func HasBeenTrusted(m vm.Manager, dir string) bool {
	items, _ := m.Trusted(trustKey(dir)) // Trust says why a record cannot be read.
	return len(items) > 0
}

// Trust fails unless the user agrees to what has changed since they last did. With agreed, it does not ask.
func (s *Source) Trust(ctx context.Context, m vm.Manager, agreed bool) error {
	items, err := s.items()
	if err != nil {
		return err
	}
	subject := configure.Subject{Key: trustKey(s.dir), File: s.name, Command: "quoll trust --devcontainer"}
	return configure.Trust(ctx, m, subject, items, agreed)
}

// items are all that the file fetches, opens, runs or sets. They have its variables as they are written, so they show
// no value of the user's.
func (s *Source) items() ([]setting.Item, error) {
	var items []setting.Item
	add := func(key setting.Key, values ...string) {
		for _, value := range values {
			if value != "" {
				items = append(items, setting.Item{Key: key, Value: value})
			}
		}
	}
	add(config.KeyImage, s.Image)
	if s.Dockerfile != "" {
		// These are the images that the host will pull with the user's logins.
		bases, err := s.dockerfile.Images(dockerfile.Options{
			Args:         s.variables(s.dir, nil).Pairs(s.Args),
			Target:       s.Target,
			Architecture: runtime.GOARCH,
		})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.Dockerfile, err)
		}
		digest := fmt.Sprintf("%x", sha256.Sum256([]byte(s.dockerfile.Text)))
		items = append(items, setting.Item{Key: "dockerfile", Value: s.Dockerfile + "@" + digest[:8], Detail: digest})
		add(config.KeyImage, bases...)
		add("context", s.context.Dir)
		add("target", s.Target)
		add("build-arg", pairs(s.Args)...)
	}
	for _, id := range slices.Sorted(maps.Keys(s.Features)) {
		add("feature", id+strings.ReplaceAll(strings.TrimPrefix(string(s.Features[id]), "{}"), `"`, "'"))
	}
	if s.Docker {
		add(config.KeyDocker, "true")
	}
	for _, port := range s.Ports {
		add(config.KeyPublish, fmt.Sprint(port))
	}
	add("containerEnv", pairs(s.ContainerEnv)...)
	add("remoteEnv", pairs(s.RemoteEnv)...)
	add("user", s.User())
	add("workspaceFolder", s.WorkspaceFolder)
	add("workspaceMount", s.MountPoint)
	for _, command := range s.Commands {
		for _, args := range command.Programs {
			shown := strings.TrimPrefix(strings.Join(args, " "), "/bin/sh -c ")
			exact := fmt.Sprintf("%q", args)
			items = append(items, setting.Item{Key: setting.Key(command.Hook), Value: shown, Detail: exact})
		}
	}
	return items, nil
}

func pairs(entries map[string]string) (list []string) {
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		list = append(list, name+"="+entries[name])
	}
	return list
}
