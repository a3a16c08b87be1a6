// Package approval puts to the user the connections that a VM with --ask holds, and passes their answers to netd.
// A guest chooses what is asked and when, so an answer is always for the question that the user has seen.
package approval

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"quoll/cli/internal/ask"
	"quoll/cli/internal/boot"
	"quoll/cli/internal/client"
	"quoll/cli/internal/config"
	"quoll/cli/internal/configure"
	"quoll/cli/internal/preset"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/internal/audit"
	"quoll/internal/hint"
	"quoll/internal/policy/grant"
	"quoll/schemas/settings"
)

// The answers. Once and No are for the connections that wait now. Always and Never are stored.
const (
	Once   = "once"
	Always = "always"
	No     = "no"
	Never  = "never"
)

// dialTimeout is longer than netd takes to dial.
const dialTimeout = 35 * time.Second

var parseAnswer = config.OneOf(Once, Always, No, Never)

// An Approver answers the questions of one running VM.
type Approver struct {
	manager   vm.Manager
	vm        store.VM
	record    store.Record
	questions *ask.Follower
}

// Open fails unless the VM runs with --ask.
func Open(m vm.Manager, name string) (Approver, error) {
	v, record, err := m.FindRunning(name)
	if err != nil {
		return Approver{}, err
	}
	if !record.Settings.Ask {
		return Approver{}, hint.Wrapf(fmt.Errorf("%s asks nothing", name), "run `quoll update %s --ask`", name)
	}
	questions := &ask.Follower{Journal: m.Journal(name), VMID: record.ID}
	return Approver{manager: m, vm: v, record: record, questions: questions}, nil
}

// Waiting returns the questions that have no answer yet.
func (a Approver) Waiting() ([]ask.Question, error) { return a.questions.Waiting() }

// Answer answers the one question about a target. A name with no port will do, if that leaves no doubt.
func (a Approver) Answer(ctx context.Context, target, typed string) error {
	answer, err := parseAnswer(typed)
	if err != nil {
		return err
	}
	named, err := grant.Parse(target)
	if err != nil {
		return err
	}
	waiting, err := a.Waiting()
	if err != nil {
		return err
	}
	waiting = slices.DeleteFunc(waiting, func(q ask.Question) bool {
		asked, _ := grant.Parse(q.Target) // Package ask has checked it.
		return !named.Single() || !asked.Within([]grant.Grant{named})
	})
	if len(waiting) != 1 {
		return hint.Wrapf(fmt.Errorf("%d questions wait about %s", len(waiting), named),
			"`quoll approve %s --list` shows them, and `quoll allow` needs none", a.vm.Name)
	}
	return a.Deliver(ctx, waiting[0], answer)
}

// AskEach puts each question to the user as it comes, until the VM stops or the user leaves.
func (a Approver) AskEach(ctx context.Context) error {
	if !prompt.Possible() {
		return hint.Wrapf(errors.New("there is no terminal on which to ask"),
			"look with `quoll approve %s --list`, then run `quoll approve %[1]s TARGET once`", a.vm.Name)
	}
	stopAnnouncing := Announce(a.manager, a.vm, a.record, false)
	defer stopAnnouncing()
	report.Say(fmt.Sprintf("waiting for the questions of %s; Ctrl-C leaves", a.vm.Name))
	for ; ctx.Err() == nil && a.vm.Supervised(); time.Sleep(ask.Interval) {
		waiting, err := a.Waiting()
		if err == nil && len(waiting) > 0 {
			err = a.askUser(ctx, waiting[0])
		}
		if errors.Is(err, io.EOF) || ctx.Err() != nil {
			return nil
		}
		if err != nil {
			report.Say(err.Error())
		}
	}
	report.Say(a.vm.Name + " has stopped")
	return nil
}

var shortAnswers = map[string]string{"o": Once, "a": Always, "n": No, "": No}

// askUser keeps a question on the screen until the user has answered, even if it has expired. If the next one
// took its place, a guest could time that to catch an answer which was meant for this one.
func (a Approver) askUser(ctx context.Context, q ask.Question) error {
	for {
		typed, err := prompt.Line(ctx, a.Phrase(q))
		if err != nil {
			return err
		}
		answer, err := ParseTyped(typed)
		if err != nil {
			continue
		}
		if time.Now().After(q.Expires) {
			report.Say("that connection had waited too long, and was refused")
		}
		return a.Deliver(ctx, q, answer)
	}
}

// Phrase returns a question as it is put to the user.
func (a Approver) Phrase(q ask.Question) string {
	target := q.Target
	if warning := q.Warning(); warning != "" {
		target += ", " + warning
	}
	return fmt.Sprintf("%s wants to reach %s. Allow [o]nce, [a]lways, [N]o or never?", a.vm.Name, target)
}

// ParseTyped returns the answer that a user means.
func ParseTyped(typed string) (string, error) { return parseAnswer(cmp.Or(shortAnswers[typed], typed)) }

// Deliver returns when netd has dealt with the connections.
func (a Approver) Deliver(ctx context.Context, q ask.Question, answer string) error {
	var err error
	switch answer {
	case Always:
		err = configure.Allow(ctx, a.manager, a.vm, []string{q.Target})
	case Never:
		err = configure.Never(a.manager, a.vm, q.Target)
	default:
		err = a.answerWaiting(ctx, q, answer == Once)
	}
	if err != nil {
		return err
	}
	a.manager.Note(a.vm.Name, a.record.ID, audit.Event{Kind: audit.EventApproval, Target: q.Target, Reason: answer})
	a.awaitClosed(ctx, q)
	return nil
}

// answerWaiting stores nothing. If it allows the connections, it withdraws that once they have been made.
func (a Approver) answerWaiting(ctx context.Context, q ask.Question, allow bool) error {
	if allow {
		if err := configure.CheckGrants(a.manager, preset.Result{Grants: []string{q.Target}}); err != nil {
			return err
		}
	}
	lock, err := a.vm.LockUpdate()
	if err != nil {
		return err
	}
	defer lock.Close()
	_, err = client.IfRunning(a.vm, func(state store.RunState) error {
		err := boot.Answer(a.vm, state, settings.Answer{Target: q.Target, Allow: allow})
		if err != nil || !allow {
			return err
		}
		a.awaitClosed(ctx, q)
		return boot.Answer(a.vm, state)
	})
	return err
}

// awaitClosed returns when the journal shows that netd no longer holds the question's connections.
func (a Approver) awaitClosed(ctx context.Context, q ask.Question) {
	deadline := time.Now().Add(dialTimeout)
	for ; ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		open, _ := a.questions.Open() // If the journal cannot be read, there is nothing to wait for.
		if !slices.Contains(open, q) {
			return
		}
	}
}
