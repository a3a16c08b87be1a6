package agent

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/config/setting"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/toolchain"
	"quoll/internal/hint"
)

// This file decides whether a VM follows its project's dev container, and has the project's commands run.

// projectTools is zero unless the VM follows a dev container.
type projectTools = toolchain.DevContainer

// withDevContainer lays what quoll.toml sets over what the dev container does, if the VM is to follow that.
func (a *invocation) withDevContainer(
	ctx context.Context, old store.Record, fromFile config.Spec,
) (config.Spec, error) {
	typed, err := a.typedSettings()
	if err != nil {
		return fromFile, err
	}
	use := toolchain.Use{Flags: a.Options.Flags.Values, Update: a.Update}
	if old.Agent != nil {
		use.Settings = old.Settings.Minus(old.Agent.FromFile)
		use.Place, _ = old.Settings.GuestPath(a.dir)
		use.Ports = old.Agent.FromFile.Publish
	}
	// A flag that was given before lies over the file, unless that has changed since.
	kept := use.Settings.DevContainer
	if old.Agent != nil && fromFile.DevContainer != old.Agent.FromFile.DevContainer {
		kept = cmp.Or(fromFile.DevContainer, kept)
	}
	choice := cmp.Or(typed.DevContainer, kept, fromFile.DevContainer)
	hasImage := typed.Image != "" || fromFile.Image != ""
	if choice == "" && old.Agent == nil && !hasImage {
		choice = a.offerDevContainer(ctx)
	}
	if choice != "true" {
		return fromFile, nil
	}
	if hasImage {
		return fromFile, hint.New("both the dev container and `image` say what to boot",
			"leave the image out, or add --devcontainer=false")
	}
	use.Settings = use.Settings.Plus(fromFile).Plus(typed)
	if err := a.manager.Limits.CheckDevContainer(use.Settings.SetUpAllow); err != nil {
		return fromFile, err
	}
	if a.tools, err = toolchain.Open(ctx, a.manager, a.dir, use); err != nil {
		return fromFile, err
	}
	return a.tools.Settings.Plus(fromFile), nil
}

// offerDevContainer returns the user's answer, which the VM keeps as if it were a flag, or "".
func (a *invocation) offerDevContainer(ctx context.Context) string {
	name, err := toolchain.FindDevContainer(a.dir)
	if err != nil || a.manager.Limits.CheckDevContainer(nil) != nil {
		return ""
	}
	if _, err := toolchain.ReadSource(a.dir); err != nil {
		report.Say("this project has a dev container that Quoll cannot use: " + err.Error())
		return ""
	}
	if !prompt.Possible() {
		report.Say(report.Escape("this project has " + name + "; to give the agent that toolchain, add --devcontainer"))
		return ""
	}
	choice := strconv.FormatBool(prompt.Yes(ctx, "This project has "+name+". Give the agent that toolchain?"))
	a.layers = append(a.layers, config.NewLayer(setting.Values{config.KeyDevContainer: {choice}}))
	return choice
}

// placeProject moves the project's share in a new VM to where the dev container wants it.
func (a *invocation) placeProject(s config.Spec) {
	for i, share := range s.Shares {
		if a.tools.Place != "" && a.isProject(share) && share.Guest == share.Host {
			s.Shares[i].Guest = strings.TrimSuffix(a.tools.Place, strings.TrimPrefix(a.dir, share.Host))
		}
	}
}

// prepareProject runs the project's commands that are due.
func (a *invocation) prepareProject(ctx context.Context, guest *leasedVM) error {
	return a.tools.Steps(guest.record).Run(ctx, a.manager, guest.vm)
}
