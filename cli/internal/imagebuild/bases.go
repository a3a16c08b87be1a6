package imagebuild

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/configure"
	"quoll/cli/internal/images"
	"quoll/cli/internal/preset"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store/imagestore"
	"quoll/cli/internal/vm"
)

// A base is a stored image that a Dockerfile names. The builder gets its disk as a tool.
type base struct {
	// name is as the Dockerfile spells it.
	name  string
	image imagestore.Image
}

// FindImage returns the stored image that the settings name. It pulls one that is absent, and with refresh also one
// that came from a registry.
func FindImage(ctx context.Context, m vm.Manager, s config.Spec, refresh bool) (imagestore.Image, error) {
	if s.Image == config.BaseImage {
		return imagestore.Image{}, errors.New("no stage is named base, and a build cannot use the built-in image")
	}
	if err := config.CheckImageName(s.Image); err != nil {
		return imagestore.Image{}, err
	}
	if err := m.Limits.Check(s); err != nil {
		return imagestore.Image{}, err
	}
	image, err := images.Find(m.Home, s.Image)
	isStale := err == nil && refresh && image.Pulled != ""
	if !isStale && !errors.Is(err, images.ErrNoImage) {
		return image, err
	}
	report.Say("pulling " + s.Image)
	if _, err := m.Pull(ctx, s, false); err != nil {
		return image, fmt.Errorf("cannot pull %s: %w", s.Image, err)
	}
	return images.Find(m.Home, s.Image)
}

// grant gives s the grants. A preset stands for what it does in any of the bases.
func grant(ctx context.Context, m vm.Manager, s *config.Spec, grants []string, bases []base) error {
	for _, text := range grants {
		asked := []string{config.BaseImage}
		if preset.Is(text) && len(bases) > 0 {
			asked = nil
			for _, b := range bases {
				asked = append(asked, b.name)
			}
		}
		var missing []error
		for _, image := range asked {
			inImage := *s
			inImage.Image = image
			result, err := configure.NewExpander(m, inImage, "").Grants(ctx, []string{text})
			if errors.Is(err, preset.ErrNoRegistry) {
				missing = append(missing, err)
				continue
			}
			if err != nil {
				return err
			}
			result.GrantTo(s)
		}
		if len(missing) == len(asked) {
			return missing[0]
		}
	}
	return nil
}

// openConfig returns the base's config as Docker has it, without the closing brace. The builder adds the layer.
func (b base) openConfig(architecture string) []byte {
	type runConfig struct {
		Entrypoint, Cmd, Env, Shell, OnBuild []string
		User, WorkingDir, StopSignal         string
		Labels                               map[string]string
	}
	c := b.image.Config
	run := runConfig{
		Entrypoint: c.Entrypoint, Cmd: c.Command, Env: c.Env, Shell: c.Shell, OnBuild: c.OnBuild,
		User: c.User, WorkingDir: c.Workdir, StopSignal: c.StopSignal,
	}
	if c.DevContainer != "" {
		run.Labels = map[string]string{"devcontainer.metadata": c.DevContainer}
	}
	data, _ := json.Marshal(struct { // It is plain data.
		Architecture string    `json:"architecture"`
		OS           string    `json:"os"`
		Config       runConfig `json:"config"`
	}{architecture, "linux", run})
	return data[:len(data)-1]
}

// key is the base's name in the builder's cache.
func (b base) key() string {
	return fmt.Sprintf("quoll-base:%.16x", sha256.Sum256(slices.Concat([]byte(b.image.Digest), b.openConfig(""))))
}

// isPinned reports whether the name has a digest, which no tag in the builder can have.
func (b base) isPinned() bool { return strings.Contains(b.name, "@") }

// addTo writes what build.sh needs of the base with that number.
func (b base) addTo(p *packer, number int, architecture string) error {
	tag := b.name
	if b.isPinned() {
		tag = b.key()
	}
	dir := fmt.Sprintf("bases/%d/", number)
	return errors.Join(
		p.addText(dir+"key", []byte(b.key())),
		p.addText(dir+"name", []byte(tag)),
		p.addText(dir+"shown", []byte(b.name)),
		p.addText(dir+"config", b.openConfig(architecture)),
	)
}
