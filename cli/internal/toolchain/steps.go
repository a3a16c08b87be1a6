package toolchain

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/config"
	"quoll/cli/internal/configure"
	"quoll/cli/internal/devcontainer"
	"quoll/cli/internal/history"
	"quoll/cli/internal/imagebuild"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/workdir"
	"quoll/internal/hint"
	"quoll/internal/shellword"
	"quoll/schemas/agent"
)

// A step is a shell script, and when it runs.
type step struct {
	Hook   devcontainer.Hook
	Script string
}

// setUpHook is that of the commands in quoll.toml.
const setUpHook = devcontainer.Hook(config.KeySetUp)

// startLog has the output of the commands that run in the background. It is there until the VM stops.
const startLog = "/dev/shm/devcontainer.log"

// Steps are the commands that prepare one VM. The zero DevContainer has none of its own.
type Steps struct {
	all    []step
	record store.Record
}

// Steps adds the commands of `setup` to the dev container's.
func (c DevContainer) Steps(record store.Record) Steps {
	s := Steps{all: slices.Clone(c.steps), record: record}
	for _, script := range record.Settings.SetUp {
		// A file that was saved on Windows has carriage returns in its scripts.
		s.all = append(s.all, step{Hook: setUpHook, Script: "set -e\n" + strings.ReplaceAll(script, "\r\n", "\n")})
	}
	return s
}

func (s Steps) of(hooks ...devcontainer.Hook) (found []step) {
	for _, hook := range hooks {
		for _, candidate := range s.all {
			if candidate.Hook == hook {
				found = append(found, candidate)
			}
		}
	}
	return found
}

func (s Steps) once() []step {
	return s.of(devcontainer.OnCreate, devcontainer.UpdateContent, devcontainer.PostCreate, setUpHook)
}

// digest covers the image too, since a VM that moves to another leaves its packages behind.
func (s Steps) digest() string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q %q", s.record.Settings.Image, s.once())))
}

// IsDue reports whether the commands that run once have still to run. Only the host's record says so, or a guest could
// have their grants again.
func (s Steps) IsDue() bool { return len(s.once()) > 0 && s.digest() != s.record.Agent.SetUpDone }

// Run runs what is due in a VM that has just been made ready for an agent.
func (s Steps) Run(ctx context.Context, m vm.Manager, v store.VM) error {
	if s.IsDue() {
		if err := s.runOnce(ctx, m, v); err != nil {
			return err
		}
	}
	if err := s.startInBackground(ctx, v, "0", s.of(devcontainer.Entrypoint), nil); err != nil {
		return err
	}
	return s.startInBackground(ctx, v, "", s.of(devcontainer.PostStart), s.of(devcontainer.PostAttach))
}

// runOnce gives the VM the setup's grants, and takes the agent's key from it, until the commands have ended.
func (s Steps) runOnce(ctx context.Context, m vm.Manager, v store.VM) error {
	during, err := s.settingsDuring(ctx, m)
	if err != nil {
		return err
	}
	journal := m.Journal(v.Name)
	start := journal.End()
	runErr := m.ApplyUnstored(v, during, "setup begins")
	for _, next := range s.once() {
		if runErr == nil {
			runErr = s.runStep(ctx, m, v, next)
		}
	}
	if err := s.finish(m, v, runErr == nil); err != nil {
		return errors.Join(runErr, err, m.Stop(v)) // It may still have those grants.
	}
	lines, _ := journal.Read(&start) // They only help to explain.
	imagebuild.SayBlocked(lines, config.KeySetUpAllow)
	return runErr
}

// finish brings the VM back to its stored settings.
//
//guard:setup-grants-end nil
func (s Steps) finish(m vm.Manager, v store.VM, succeeded bool) error {
	_, err := m.Update(v, "setup ends", func(record store.Record) (store.Record, error) {
		if succeeded {
			record.Agent = new(*record.Agent)
			record.Agent.SetUpDone = s.digest()
		}
		return record, nil
	})
	return err
}

func (s Steps) settingsDuring(ctx context.Context, m vm.Manager) (config.Spec, error) {
	during := s.record.Settings
	during.FillLists()
	granted, err := configure.NewExpander(m, during, s.record.ImageDigest).Grants(ctx, during.SetUpAllow)
	granted.GrantTo(&during)
	during.Secrets = slices.DeleteFunc(during.Secrets, func(secret config.Secret) bool {
		return slices.ContainsFunc(during.APIs, func(api config.API) bool { return api.Origin == secret.Origin })
	})
	during.DropUnusedHeaders()
	return during, err
}

func (s Steps) runStep(ctx context.Context, m vm.Manager, v store.VM, next step) error {
	report.Say(fmt.Sprintf("running %s in %s", next.Hook, v.Name))
	unpin := history.Begin(m, v.Name, s.record.Settings, string(next.Hook))
	defer unpin()
	progress := &report.Quoter{}
	result, err := attach.Capture(ctx, v, attach.Execution{
		Command: agent.Command{Args: []string{"sh", "-c", next.Script}, Folder: workdir.InGuest(s.record.Settings)},
		Streams: &attach.Streams{Out: progress, Err: progress},
	})
	progress.Flush()
	if err != nil || result.Status == 0 {
		return err
	}
	problem := fmt.Sprintf("%s ended with status %d", next.Hook, result.Status)
	if result.Message != "" {
		problem += ": " + result.Message
	}
	return hint.Wrapf(errors.New(problem),
		"mend it, or grant it more with --setup-allow, and run this again; `quoll shell %s` looks inside", v.Name)
}

// startInBackground runs some steps once for each boot, and then others. It does not wait, since they may be servers.
func (s Steps) startInBackground(ctx context.Context, v store.VM, user string, perBoot, always []step) error {
	if len(perBoot)+len(always) == 0 {
		return nil
	}
	log := startLog
	if user != "" {
		log += "." + user
	}
	script := fmt.Sprintf("if [ -e %s ]; then is_first=false; else is_first=true; fi\n{\n", log)
	for _, next := range perBoot {
		script += fmt.Sprintf("! $is_first || sh -c %s || exit\n", shellword.Quote(next.Script))
	}
	for _, next := range always {
		script += fmt.Sprintf("sh -c %s || exit\n", shellword.Quote(next.Script))
	}
	script += fmt.Sprintf("} >>%s 2>&1 </dev/null &", log)
	report.Say("the dev container's start-up commands run in the background, and write to " + log)
	folder := workdir.InGuest(s.record.Settings)
	_, err := attach.Capture(ctx, v, attach.Execution{
		Command: agent.Command{Args: []string{"sh", "-c", script}, User: user, Folder: folder},
		Streams: &attach.Streams{Out: io.Discard, Err: io.Discard},
	})
	return err
}
