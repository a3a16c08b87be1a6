package configure

import (
	"context"
	"slices"

	"quoll/cli/internal/config"
	"quoll/cli/internal/config/setting"
	"quoll/cli/internal/vm"
	"quoll/internal/hint"
	"quoll/internal/ipc/agentwire"
)

// Engine is the image that has Docker. It is a tool of each VM with --docker, and the image of each builder.
// Only a builder reads its daemon.json, which bounds the cache.
var Engine = Recipe{
	Image: "quoll-docker",
	Base:  "debian:13-slim",
	Allow: []string{"@apt"},
	Script: `export DEBIAN_FRONTEND=noninteractive
apt-get update
apt-get install -y --no-install-recommends -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-unsafe-io \
	docker.io docker-cli docker-buildx docker-compose ca-certificates procps xz-utils
apt-get clean
rm -rf /var/lib/apt/lists/*
mkdir -p /etc/docker
echo '{"builder": {"gc": {"enabled": true, "defaultKeepStorage": "10GB"}}}' >/etc/docker/daemon.json`,
	Advice: "grant it more with --allow, or import an image that has Docker under the name quoll-docker",
}

// WithEngine gives settings that have --docker the engine's disk, which it installs the first time. It takes that disk
// from any others.
func WithEngine(ctx context.Context, m vm.Manager, s config.Spec, flags setting.Values) (config.Spec, error) {
	if !s.Docker {
		return WithoutTool(s, agentwire.DockerTool), nil
	}
	if HasTool(s, agentwire.DockerTool) {
		return s, nil
	}
	if err := m.Limits.Check(s); err != nil { // An install takes minutes.
		return s, err
	}
	image, err := Engine.Ensure(ctx, m, flags, false)
	if err != nil {
		return s, err
	}
	s = WithTool(s, config.Tool{Name: agentwire.DockerTool, Digest: image.Digest})
	return s, s.Check()
}

// HasTool reports whether the settings have a tool of that name.
func HasTool(s config.Spec, name string) bool {
	return slices.ContainsFunc(s.Tools, func(tool config.Tool) bool { return tool.Name == name })
}

// WithTool adds a tool, or replaces the one that has its name.
func WithTool(s config.Spec, tool config.Tool) config.Spec {
	if !slices.Contains(s.Tools, tool) {
		s = WithoutTool(s, tool.Name)
		s.Tools = append(s.Tools, tool)
	}
	return s
}

// WithoutTool removes the tool of that name, if there is one.
func WithoutTool(s config.Spec, name string) config.Spec {
	s.Tools = slices.DeleteFunc(slices.Clone(s.Tools), func(tool config.Tool) bool { return tool.Name == name })
	return s
}

// checkNotForAgents refuses the settings that only `quoll agent` acts on, which a -f file may have.
func checkNotForAgents(s config.Spec) error {
	if s.DevContainer == "true" || len(s.SetUp) > 0 || len(s.SetUpAllow) > 0 {
		return hint.New("devcontainer, setup and setup-allow are for the VM of an agent",
			"for a shell with this project's toolchain, run `quoll agent shell`")
	}
	return nil
}
