package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/config"
	"quoll/cli/internal/config/setting"
	"quoll/cli/internal/configure"
	"quoll/cli/internal/images"
	"quoll/cli/internal/preset"
	"quoll/cli/internal/report"
	"quoll/cli/internal/snapshot"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/journalstore"
	"quoll/internal/audit"
	"quoll/internal/hint"
	"quoll/schemas/agent"
)

// quietNPM has an install say what it fetches, and ask nothing else of the registry.
var quietNPM = []string{
	"npm_config_loglevel=http",
	"npm_config_audit=false",
	"npm_config_fund=false",
	"npm_config_update_notifier=false",
}

// maxBlockedNamed bounds the hosts that a failed install names.
const maxBlockedNamed = 4

// ensureImage installs the agent, if that is its own image, in a VM with no key and no share. It does so once, and
// again for --update. The image serves every project, so no project's file has a say in it.
func (a *invocation) ensureImage(ctx context.Context, name string) error {
	update := a.Update
	a.Update = false // A second try at the start needs no second install.
	if a.preset.Install == "" || name != a.preset.Image() {
		if update {
			report.Say("Quoll installs nothing in " + name + ", so --update takes that image as it is stored now")
		}
		return nil
	}
	_, err := images.Find(a.manager.Home, name)
	if !errors.Is(err, images.ErrNoImage) && (err != nil || !update) {
		return err
	}
	report.Say(fmt.Sprintf("preparing the image %s from %s, in a VM that has no key and no share", name, a.preset.Base))
	record, err := a.installerRecord(ctx)
	if err != nil {
		return err
	}
	if err := a.buildImage(ctx, name, record); err != nil {
		return fmt.Errorf("cannot prepare %s: %w", name, err)
	}
	return nil
}

// installerRecord returns the VM in which the agent is installed. It has the hosts that the user typed too,
// and with those it can do without a preset that finds no registry.
func (a *invocation) installerRecord(ctx context.Context) (store.Record, error) {
	flags := a.Options.Flags.Values
	typedHosts := slices.DeleteFunc(slices.Clone(flags[config.KeyAllow]), preset.Is)
	withGrants := func(grants []string) (store.Record, error) {
		layer := config.NewLayer(setting.Values{
			config.KeyImage:      {a.preset.Base},
			config.KeyAllow:      grants,
			config.KeyEnv:        quietNPM,
			config.KeyCA:         flags[config.KeyCA],
			config.KeyResolve:    flags[config.KeyResolve],
			config.KeyHypervisor: flags[config.KeyHypervisor],
			config.KeyAccel:      flags[config.KeyAccel],
			config.KeyCPUs:       flags[config.KeyCPUs],
			config.KeyMemory:     flags[config.KeyMemory],
		})
		return configure.NewRecord(ctx, a.manager, configure.Options{Flags: layer}, nil)
	}
	grants := slices.Concat(a.preset.InstallAllow, typedHosts)
	record, err := withGrants(grants)
	if errors.Is(err, preset.ErrNoRegistry) && len(typedHosts) > 0 {
		return withGrants(slices.DeleteFunc(grants, preset.Is))
	}
	return record, err
}

func (a *invocation) buildImage(ctx context.Context, name string, record store.Record) error {
	guest, err := a.manager.Launch(ctx, "install-"+record.ID[:8], record)
	if err != nil {
		return err
	}
	defer guest.End()
	if err := a.runInstallScript(ctx, guest.VM); err != nil {
		return err
	}
	report.Say("saving " + name)
	return snapshot.Commit(ctx, a.manager, guest.VM.Name, name)
}

func (a *invocation) runInstallScript(ctx context.Context, v store.VM) error {
	progress := &report.Quoter{}
	defer progress.Flush()
	result, err := attach.Capture(ctx, v, attach.Execution{
		Command: agent.Command{Args: []string{"sh", "-ec", a.preset.Install}, User: "0"},
		Streams: &attach.Streams{Out: progress, Err: progress},
	})
	if err != nil || result.Status == 0 {
		return err
	}
	lines, _ := a.manager.Journal(v.Name).Read(&journalstore.Cursor{}) // They only help to explain.
	var refused []string
	for _, line := range lines {
		if line.Kind == audit.EventDeny && len(refused) < maxBlockedNamed {
			refused = config.Union(refused, "\nblocked "+report.Escape(line.Target))
		}
	}
	err = fmt.Errorf("its install script ended with status %d%s", result.Status, strings.Join(refused, ""))
	return hint.Wrapf(err,
		"grant it more with --allow, bring your own with --image, or change install or install_allow in %s",
		a.manager.ConfigPath("agents.toml"))
}
