package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/config/setting"
	"quoll/cli/internal/configure"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/internal/hint"
)

// This file finds an agent's VM, or makes it, and brings its settings up to date.

var unfitForName = regexp.MustCompile(`[^a-zA-Z0-9_.-]+`)

// vmNames returns the names that the VM may have. The second is for when another directory has the first.
func (a *invocation) vmNames() []string {
	if a.Name != "" {
		return []string{a.Name}
	}
	base := strings.Trim(unfitForName.ReplaceAllString(filepath.Base(a.dir), "-"), "-.")
	short := strings.TrimSuffix(fmt.Sprintf("%.20s-%.30s", a.preset.Name, base), "-")
	return []string{short, fmt.Sprintf("%s-%.3x", short, sha256.Sum256([]byte(a.dir)))}
}

// findVM returns a record with no Agent if the VM is still to be made.
func (a *invocation) findVM() (string, store.Record, error) {
	names := a.vmNames()
	free := ""
	for _, name := range names {
		_, record, err := a.manager.Find(name)
		switch {
		case errors.Is(err, store.ErrNoVM):
			free = cmp.Or(free, name)
		case err != nil:
			return "", record, err
		case record.Agent != nil && record.Agent.Preset == a.preset.Name && record.Agent.Project == a.dir:
			return name, record, nil
		}
	}
	if free == "" {
		err := fmt.Errorf("%s is not a VM of %s in this folder", names[0], a.preset.Name)
		return "", store.Record{}, hint.Wrap(err, "choose another with --name")
	}
	return free, store.Record{}, nil
}

// prepareVM makes or updates the VM. It asks all that is to be asked, before anything of the agent's boots.
func (a *invocation) prepareVM(ctx context.Context) (store.VM, store.Record, error) {
	fromFile, err := configure.TrustedProject(ctx, a.manager, a.dir, false)
	if err != nil {
		return store.VM{}, store.Record{}, err
	}
	name, old, err := a.findVM()
	if err != nil {
		return store.VM{}, old, err
	}
	defer func() { a.Update = false }() // A second try at the start needs no second install.
	if fromFile, err = a.withDevContainer(ctx, old, fromFile); err != nil {
		return store.VM{}, old, err
	}
	lastImage := old.Settings.Image
	if old.Agent != nil {
		if old, err = a.followImage(ctx, name, old, fromFile); err != nil {
			return store.VM{}, old, err
		}
	}
	next, err := a.nextRecord(ctx, old, fromFile)
	if err != nil {
		return store.VM{}, next, err
	}
	if err := a.bindCredential(ctx, &next); err != nil {
		return store.VM{}, next, err
	}
	if err := a.followServers(&next); err != nil {
		return store.VM{}, next, err
	}
	if err := next.Settings.Check(); err != nil {
		return store.VM{}, next, err
	}
	if old.Agent == nil {
		return a.createVM(ctx, name, next)
	}
	v, err := a.manager.VM(name)
	if err != nil {
		return v, next, err
	}
	if a.tools.Steps(next).IsDue() && v.HasAgents() { // That one would have the setup's grants.
		return v, next, busyError(name, []string{string(config.KeySetUp)})
	}
	if next.Settings, err = a.withTools(ctx, next); err != nil {
		// A VM that has not changed its image may have the agent on its own disk.
		if !errors.Is(err, errNotAdded) || a.Update || next.Settings.Image != lastImage || ctx.Err() != nil {
			return v, next, err
		}
		report.Warn(err)
	}
	return v, next, a.updateVM(v, old, next)
}

func (a *invocation) createVM(ctx context.Context, name string, record store.Record) (store.VM, store.Record, error) {
	// These come first, since an install takes minutes.
	if err := a.manager.CheckUsable(record.Settings); err != nil {
		return store.VM{}, record, err
	}
	if err := a.manager.CheckNameFree(name); err != nil {
		return store.VM{}, record, err
	}
	if err := a.ensureImage(ctx, record.Settings.Image); err != nil {
		return store.VM{}, record, err
	}
	var err error
	if record.Settings, err = a.withTools(ctx, record); err != nil {
		return store.VM{}, record, err
	}
	return a.manager.Create(ctx, name, record)
}

// followImage moves a VM to the image that the user has named since its last start, or with --update to the newest
// build of its own. It returns the VM's record as it then is.
func (a *invocation) followImage(
	ctx context.Context, name string, old store.Record, fromFile config.Spec,
) (store.Record, error) {
	typed, err := a.typedSettings()
	if err != nil {
		return old, err
	}
	image := old.Settings.Image
	if fromFile.Image != old.Agent.FromFile.Image {
		image = cmp.Or(fromFile.Image, a.preset.Image())
	}
	image = cmp.Or(typed.Image, image)
	if image == old.Settings.Image && !a.Update {
		return old, nil
	}
	v, err := a.manager.VM(name)
	if err != nil {
		return old, err
	}
	if v.HasAgents() { // This is known before an install, which takes minutes.
		return old, busyError(name, []string{"image"})
	}
	if err := a.ensureImage(ctx, image); err != nil {
		return old, err
	}
	moved, err := a.manager.MoveToImage(ctx, v, image)
	if err == nil && image != old.Settings.Image {
		report.Say(fmt.Sprintf("%s now runs on %s, with its history, its work and its home folder; "+
			"the rest of its files are under /var/lib/quoll/set-aside-* there", name, image))
	}
	return moved, err
}

func (a *invocation) updateVM(v store.VM, old, next store.Record) error {
	changed := config.Differences(old.Settings, next.Settings)
	if len(changed) == 0 && reflect.DeepEqual(old.Agent, next.Agent) {
		return nil
	}
	_, err := a.manager.Update(v, "agent: "+strings.Join(changed, ", "), func(now store.Record) (store.Record, error) {
		if len(config.Differences(old.Settings, now.Settings)) > 0 {
			return now, hint.New("another command has just changed "+v.Name, "run this again")
		}
		pending := config.Differences(old.Settings.WithLive(next.Settings), next.Settings)
		if len(pending) > 0 && v.HasAgents() {
			return now, busyError(v.Name, pending)
		}
		return next, nil
	})
	return err
}

// keepWorktrees stops the guest's git, which cannot see the user's other worktrees, from pruning them.
const keepWorktrees = "GIT_CONFIG_PARAMETERS='gc.worktreePruneExpire=never'"

// presetSettings returns the defaults, with the agent's preset over them.
func (a *invocation) presetSettings() (config.Spec, error) {
	layer := a.preset.Layer()
	layer.Values[config.KeyImage] = []string{a.preset.Image()}
	layer.Values[config.KeyEnv] = slices.Concat([]string{keepWorktrees}, layer.Values[config.KeyEnv])
	return configure.Defaults(a.manager, layer)
}

// nextRecord lays the project's file over the preset, and the flags over both. Flags that were given before stay.
func (a *invocation) nextRecord(ctx context.Context, old store.Record, fromFile config.Spec) (store.Record, error) {
	next, err := a.withProjectFile(ctx, old, fromFile)
	if err != nil {
		return next, err
	}
	if a.Review != nil {
		next.Agent.Review = *a.Review
	}
	if next.Agent.Review {
		a.Review = new(true)
	}
	s, err := a.withFlags(next.Settings)
	if err != nil {
		return next, err
	}
	s, err = a.shareProject(ctx, s, old.Settings)
	if err != nil {
		return next, err
	}
	if old.Agent == nil {
		a.placeProject(s)
	}
	s, err = configure.Complete(ctx, a.manager, s, old.ImageDigest)
	if err != nil {
		return next, err
	}
	s.GitAuthor = configure.Committer(s)

	// The timeout is for this use of the agent, and the VM runs no command of its own.
	a.timeout = cmp.Or(a.typed.Timeout(), fromFile.Timeout())
	s.TimeoutSeconds = 0
	s.Command = []string{}
	s.Entrypoint = nil
	s.Image = cmp.Or(old.Settings.Image, s.Image) // followImage has dealt with that.
	next.Settings = s
	return next, nil
}

// withProjectFile returns a new VM's record, or the old one with what the file now sets in place of what it did.
func (a *invocation) withProjectFile(
	ctx context.Context, old store.Record, fromFile config.Spec,
) (store.Record, error) {
	base, err := a.presetSettings()
	if err != nil {
		return old, err
	}
	// What a preset such as @npm stands for depends on the image that the VM has, or will have.
	forPresets := base.Plus(fromFile)
	typedImage := strings.Join(a.Options.Flags.Values[config.KeyImage], "")
	forPresets.Image = cmp.Or(old.Settings.Image, typedImage, forPresets.Image)
	fromFile, err = configure.NewExpander(a.manager, forPresets, old.ImageDigest).Settings(ctx, fromFile)
	if err != nil {
		return old, err
	}
	if old.Agent == nil {
		record := vm.NewRecord(base.Plus(fromFile))
		record.Agent = &store.Agent{Preset: a.preset.Name, Project: a.dir, FromFile: fromFile}
		return record, nil
	}
	next := old
	next.Agent = new(*old.Agent)
	next.Agent.FromFile = fromFile
	if len(config.Differences(old.Agent.FromFile, fromFile)) > 0 {
		base.Image = old.Settings.Image
		base.DiskBytes = old.Settings.DiskBytes
		next.Settings = base.Plus(old.Settings.Minus(old.Agent.FromFile)).Plus(fromFile)
	}
	return next, nil
}

// withFlags lays the -f files and the flags over s, and keeps what they alone set as typed.
func (a *invocation) withFlags(s config.Spec) (_ config.Spec, err error) {
	if a.typed, err = a.typedSettings(); err != nil {
		return s, err
	}
	return s.Updated(setting.Removals{config.KeyMCP: a.UnMCP}, a.layers...)
}

func (a *invocation) typedSettings() (typed config.Spec, _ error) {
	for _, layer := range a.layers {
		part, err := layer.Part()
		if err != nil {
			return typed, err
		}
		typed = typed.Plus(part)
	}
	return typed, nil
}
