package configure

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/config"
	"quoll/cli/internal/config/setting"
	"quoll/cli/internal/images"
	"quoll/cli/internal/preset"
	"quoll/cli/internal/report"
	"quoll/cli/internal/snapshot"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/imagestore"
	"quoll/cli/internal/store/journalstore"
	"quoll/cli/internal/vm"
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

// A Recipe makes an image by running a script on another, in a VM with no key and no share.
type Recipe struct {
	Image, Base, Script string

	// Allow is all that the script can reach, beside the hosts that the user has typed.
	Allow []string

	// Advice is the hint for a script that fails.
	Advice string
}

// Ensure returns the image, and makes it first if it is not stored, or again with update. The image serves every
// project, so only the user's flags have a say in it, and no project's file.
func (r Recipe) Ensure(ctx context.Context, m vm.Manager, flags setting.Values, update bool) (imagestore.Image, error) {
	image, err := images.Find(m.Home, r.Image)
	if !errors.Is(err, images.ErrNoImage) && (err != nil || !update) {
		return image, err
	}
	report.Say(fmt.Sprintf("preparing the image %s from %s, in a VM that has no key and no share", r.Image, r.Base))
	record, err := r.installerRecord(ctx, m, flags)
	if err != nil {
		return image, err
	}
	if err := r.install(ctx, m, record); err != nil {
		return image, fmt.Errorf("cannot prepare %s: %w", r.Image, err)
	}
	return images.Find(m.Home, r.Image)
}

// MachineFlags returns those of the flags that say how a VM runs and whom it believes, and that give it nothing.
func MachineFlags(flags setting.Values) setting.Values {
	kept := setting.Values{}
	for _, key := range []setting.Key{
		config.KeyCA, config.KeyResolve, config.KeyHypervisor, config.KeyAccel, config.KeyCPUs, config.KeyMemory,
	} {
		kept[key] = flags[key]
	}
	return kept
}

// installerRecord returns the VM in which the script runs. It has the hosts that the user typed too,
// and with those it can do without a preset that finds no registry.
func (r Recipe) installerRecord(ctx context.Context, m vm.Manager, flags setting.Values) (store.Record, error) {
	typedHosts := slices.DeleteFunc(slices.Clone(flags[config.KeyAllow]), preset.Is)
	withGrants := func(grants []string) (store.Record, error) {
		values := MachineFlags(flags)
		values[config.KeyImage] = []string{r.Base}
		values[config.KeyAllow] = grants
		values[config.KeyEnv] = quietNPM
		return NewRecord(ctx, m, Options{Flags: config.NewLayer(values)}, nil)
	}
	grants := slices.Concat(r.Allow, typedHosts)
	record, err := withGrants(grants)
	if errors.Is(err, preset.ErrNoRegistry) && len(typedHosts) > 0 {
		return withGrants(slices.DeleteFunc(grants, preset.Is))
	}
	return record, err
}

func (r Recipe) install(ctx context.Context, m vm.Manager, record store.Record) error {
	guest, err := m.Launch(ctx, "install-"+record.ID[:8], record)
	if err != nil {
		return err
	}
	defer guest.End()
	if err := r.runScript(ctx, m, guest.VM); err != nil {
		return err
	}
	report.Say("saving " + r.Image)
	return snapshot.Commit(ctx, m, guest.VM.Name, r.Image)
}

func (r Recipe) runScript(ctx context.Context, m vm.Manager, v store.VM) error {
	progress := &report.Quoter{}
	defer progress.Flush()
	result, err := attach.Capture(ctx, v, attach.Execution{
		Command: agent.Command{Args: []string{"sh", "-ec", r.Script}, User: "0"},
		Streams: &attach.Streams{Out: progress, Err: progress},
	})
	if err != nil || result.Status == 0 {
		return err
	}
	lines, _ := m.Journal(v.Name).Read(&journalstore.Cursor{}) // They only help to explain.
	var refused []string
	for _, line := range lines {
		if line.Kind == audit.EventDeny && len(refused) < maxBlockedNamed {
			refused = config.Union(refused, "\nblocked "+report.Escape(line.Target))
		}
	}
	err = fmt.Errorf("its install script ended with status %d%s", result.Status, strings.Join(refused, ""))
	return hint.Wrap(err, r.Advice)
}
