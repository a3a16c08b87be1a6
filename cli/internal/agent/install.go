package agent

import (
	"context"
	"errors"
	"fmt"

	"quoll/cli/internal/config"
	"quoll/cli/internal/configure"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
)

// This file installs the agent, once, as an image. A VM boots that, or has it as a tool beside another image.

const toolName = "agent"

var errNotAdded = errors.New("cannot add the agent")

func (a *invocation) recipe() configure.Recipe {
	return configure.Recipe{
		Image:  a.preset.Image(),
		Base:   a.preset.Base,
		Script: a.preset.Install,
		Allow:  a.preset.InstallAllow,
		Advice: "grant it more with --allow, bring your own with --image, or change install or install_allow in " +
			a.manager.ConfigPath("agents.toml"),
	}
}

// ensureImage installs the agent, if that is its own image. It does so once, and again for --update.
func (a *invocation) ensureImage(ctx context.Context, name string) error {
	if a.preset.Install == "" || name != a.preset.Image() {
		return nil
	}
	_, err := a.recipe().Ensure(ctx, a.manager, a.Options.Flags.Values, a.Update)
	return err
}

// withTools returns the record's settings with the disks of Docker and of the agent, if it needs those.
func (a *invocation) withTools(ctx context.Context, record store.Record) (config.Spec, error) {
	s, err := configure.WithEngine(ctx, a.manager, record.Settings, a.Options.Flags.Values)
	if err != nil {
		return s, err
	}
	if a.preset.Install != "" && s.Image == a.preset.Image() {
		return configure.WithoutTool(s, toolName), nil
	}
	hasAgent := a.preset.Install == "" || a.preset.Program == ""
	if !hasAgent {
		if hasAgent, err = configure.ImageHas(ctx, a.manager, s, record.ImageDigest, a.preset.Program); err != nil {
			return s, err
		}
	}
	if hasAgent {
		if a.Update && a.tools.Place == "" {
			report.Say("Quoll installs nothing in " + s.Image + ", so --update takes that image as it is stored now")
		}
		return configure.WithoutTool(s, toolName), nil
	}
	if configure.HasTool(s, toolName) && !a.Update {
		return s, nil
	}
	image, err := a.recipe().Ensure(ctx, a.manager, a.Options.Flags.Values, a.Update)
	if err != nil {
		return s, fmt.Errorf("%w to %s: %w", errNotAdded, s.Image, err)
	}
	s = configure.WithTool(s, config.Tool{Name: toolName, Digest: image.Digest, Command: a.preset.Program})
	return s, s.Check()
}
