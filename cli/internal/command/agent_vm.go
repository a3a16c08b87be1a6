package command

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
	"time"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/config"
	"quoll/cli/internal/images"
	"quoll/cli/internal/preset"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/audit"
	"quoll/schemas/agent"
)

// This file finds an agent's VM, or makes it, and brings its settings up to date.

var unfitForName = regexp.MustCompile(`[^a-zA-Z0-9_.-]+`)

// findVM returns a record with no Agent if the VM is still to be made.
func (a *agentRun) findVM() (string, store.Record, error) {
	base := strings.Trim(unfitForName.ReplaceAllString(filepath.Base(a.folder), "-"), "-.")
	short := strings.TrimSuffix(fmt.Sprintf("%.20s-%.30s", a.preset.Name, base), "-")
	names := []string{short, fmt.Sprintf("%s-%.3x", short, sha256.Sum256([]byte(a.folder)))}
	if a.name != "" {
		names = []string{a.name}
	}
	free := ""
	for _, name := range names {
		switch _, record, err := find(a.home, name); {
		case errors.Is(err, store.ErrNoVM):
			free = cmp.Or(free, name)
		case err != nil:
			return "", record, err
		case record.Agent != nil && record.Agent.Preset == a.preset.Name && record.Agent.Project == a.folder:
			return name, record, nil
		}
	}
	if free == "" {
		return "", store.Record{}, fmt.Errorf("%s is not a VM of %s in this folder\nhint: choose another with --name", names[0], a.preset.Name)
	}
	return free, store.Record{}, nil
}

// settle asks all that is to be asked before anything boots.
func (a *agentRun) settle(ctx context.Context) (store.VM, store.Record, error) {
	part, err := a.home.trustedPart(ctx, a.folder, false)
	if err != nil {
		return store.VM{}, store.Record{}, err
	}
	name, old, err := a.findVM()
	if err != nil {
		return store.VM{}, old, err
	}
	next, err := a.nextRecord(ctx, old, part)
	if err == nil {
		err = a.bindCredential(ctx, &next)
	}
	if err = cmp.Or(err, next.Settings.Check()); err != nil {
		return store.VM{}, next, err
	} else if old.Agent == nil {
		return a.createVM(ctx, name, next)
	}
	vm, err := a.home.VM(name)
	if err == nil && (len(config.Differences(old.Settings, next.Settings)) > 0 || !reflect.DeepEqual(old.Agent, next.Agent)) {
		err = a.updateVM(vm, old, next)
	}
	return vm, next, err
}

func (a *agentRun) createVM(ctx context.Context, name string, record store.Record) (store.VM, store.Record, error) {
	err := cmp.Or(a.home.checkUsable(record.Settings), a.home.checkName(name))
	if err == nil && a.preset.Install != "" && record.Settings.Image == a.preset.Image() {
		err = a.prepareImage(ctx)
	}
	if err != nil {
		return store.VM{}, record, err
	}
	machine, err := create(ctx, a.home, name, record)
	if err != nil {
		return store.VM{}, record, err
	}
	defer machine.Claim.Release()
	return machine.Claim.VM, machine.Record, nil
}

func (a *agentRun) updateVM(vm store.VM, old, next store.Record) error {
	turn, now, err := takeTurn(vm)
	if err != nil {
		return err
	}
	defer turn.Close()
	if len(config.Differences(old.Settings, now.Settings)) > 0 {
		return fmt.Errorf("another command has just changed %s\nhint: run this again", vm.Name)
	} else if waiting := config.Differences(old.Settings.WithLive(next.Settings), next.Settings); len(waiting) > 0 && vm.Attended() {
		return errAttended(vm.Name, waiting)
	} else if next.Settings.Image != old.Settings.Image {
		return fmt.Errorf("the disk of %s lies over %s, so its image cannot change\nhint: make another VM with --name, or remove this one with `quoll rm %[1]s`", vm.Name, old.Settings.Image)
	}
	if err := checkUpdate(a.home, old, next.Settings); err != nil {
		return err
	}
	_, err = bring(a.home, vm, old, next, "agent: "+strings.Join(config.Differences(old.Settings, next.Settings), ", "))
	return err
}

// keepWorktrees stops the guest's git, which cannot see the user's other worktrees, from pruning them.
const keepWorktrees = "GIT_CONFIG_PARAMETERS='gc.worktreePruneExpire=never'"

// nextRecord lays the project's file over the preset, and the flags over both. Flags that were given before stay.
func (a *agentRun) nextRecord(ctx context.Context, old store.Record, part config.Spec) (next store.Record, err error) {
	own, err := config.ReadSettings(a.home.ConfigPath("settings.toml"))
	if err != nil {
		return next, err
	}
	layer := a.preset.Layer()
	layer.Image, layer.Env = a.preset.Image(), append([]string{keepWorktrees}, layer.Env...)
	base, err := a.home.limits.Defaults().With(own, layer)
	if err != nil {
		return next, err
	}
	withFile := base.Plus(part)
	withFile.Image = cmp.Or(old.Settings.Image, a.Image, withFile.Image)
	if part, err = a.home.expanded(ctx, a.home.presets(withFile, old.ImageDigest), part); err != nil {
		return next, err
	}
	next = old
	state, s := *cmp.Or(old.Agent, &store.Agent{Preset: a.preset.Name, Project: a.folder}), old.Settings
	if old.Agent == nil {
		next.ID, next.Created, s = newID(), time.Now().UTC(), base.Plus(part)
	} else if len(config.Differences(state.FromFile, part)) > 0 {
		base.Image, base.DiskBytes = s.Image, s.DiskBytes
		s = base.Plus(s.Minus(state.FromFile)).Plus(part)
	}
	state.FromFile, state.Review, next.Agent = part, *cmp.Or(a.review, &state.Review), &state
	if state.Review {
		a.review = &state.Review
	}
	next.Settings, err = a.over(ctx, a.home, old.ImageDigest, nil, func(layers ...config.Layer) (config.Spec, error) {
		for _, layer := range layers {
			typed, err := layer.Part()
			if a.typed = a.typed.Plus(typed); err != nil {
				return s, err
			}
		}
		if s, err = s.Updated(config.Removals{}, layers...); err != nil {
			return s, err
		}
		return a.shareProject(ctx, s, old.Settings)
	})
	next.Settings.GitAuthor = committer(next.Settings)
	// The timeout is for this use of the agent, and the VM runs no command of its own.
	a.timeout = cmp.Or(a.typed.Timeout(), part.Timeout())
	next.Settings.TimeoutSeconds, next.Settings.Command, next.Settings.Entrypoint = 0, []string{}, nil
	return next, err
}

// prepareImage installs the agent in a VM with no key and no share. The image serves every project, so no project's file has a say in it.
func (a *agentRun) prepareImage(ctx context.Context) error {
	name := a.preset.Image()
	if _, err := images.Find(a.home.Home, name); !errors.Is(err, images.ErrNoImage) {
		return err
	}
	report.Say(fmt.Sprintf("preparing the image %s from %s, once, in a VM that has no key and no share", name, a.preset.Base))
	record, err := a.installer(ctx)
	worker, workerErr := a.home.worker()
	if err := cmp.Or(err, workerErr); err != nil {
		return err
	}
	record.Ephemeral = true
	var e ephemeral
	defer e.end()
	if err = e.launch(ctx, a.home, "install-"+record.ID[:8], record); err == nil {
		err = a.install(ctx, e.Claim.VM)
	}
	if err == nil {
		report.Say("saving " + name)
		err = commit(ctx, a.home, images.Maker{Home: a.home.Home, Worker: worker}, []string{e.Claim.Name, name})
	}
	if err != nil {
		return fmt.Errorf("cannot prepare %s: %w", name, err)
	}
	return nil
}

// quietNPM has an install say what it fetches, and ask nothing else of the registry.
var quietNPM = []string{"npm_config_loglevel=http", "npm_config_audit=false", "npm_config_fund=false", "npm_config_update_notifier=false"}

// installer returns the VM in which the agent is installed. It has the hosts that the user typed too,
// and with those it can do without a preset that finds no registry.
func (a *agentRun) installer(ctx context.Context) (store.Record, error) {
	typed := slices.DeleteFunc(slices.Clone(a.Allow), preset.Is)
	f := flags{Layer: config.Layer{
		Image: a.preset.Base, Allow: slices.Concat(a.preset.InstallAllow, typed), Env: quietNPM,
		CA: a.CA, Resolve: a.Resolve, Hypervisor: a.Hypervisor, Accel: a.Accel,
	}}
	record, err := f.record(ctx, a.home, nil)
	if errors.Is(err, preset.ErrNoRegistry) && len(typed) > 0 {
		f.Allow = slices.DeleteFunc(f.Allow, preset.Is)
		return f.record(ctx, a.home, nil)
	}
	return record, err
}

func (a *agentRun) install(ctx context.Context, vm store.VM) error {
	progress := &report.Quoter{}
	defer progress.Flush()
	result, err := attach.Capture(ctx, vm, attach.Session{
		Command: agent.Command{Args: []string{"sh", "-ec", a.preset.Install}, User: "0"}, Streams: &attach.Streams{Out: progress, Err: progress},
	})
	if err != nil || result.Status == 0 {
		return err
	}
	lines, _ := a.home.Journal(vm.Name).Read(&store.Cursor{}) // They only help to explain.
	var blocked []string
	for _, line := range lines {
		if line.Kind == audit.EventDeny && len(blocked) < 4 {
			blocked = config.Union(blocked, "\nblocked "+report.Escape(line.Target))
		}
	}
	return fmt.Errorf("its install script ended with status %d%s\nhint: grant it more with --allow, bring your own with --image, or change install or install_allow in %s",
		result.Status, strings.Join(blocked, ""), a.home.ConfigPath("agents.toml"))
}
