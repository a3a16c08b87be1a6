package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"quoll/cli/internal/ask"
	"quoll/cli/internal/attach"
	"quoll/cli/internal/boot"
	"quoll/cli/internal/client"
	"quoll/cli/internal/config"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/audit"
	"quoll/internal/policy/grant"
	"quoll/schemas/settings"
)

const (
	answerOnce, answerAlways, answerNo, answerNever = "once", "always", "no", "never"

	// dialPatience is longer than netd takes to dial.
	dialPatience = 35 * time.Second
)

var parseAnswer = config.OneOf(answerOnce, answerAlways, answerNo, answerNever)

func approveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "approve NAME [TARGET once|always|no|never]", Args: takes(1, 3), Short: "Answer the connections that a VM with --ask holds",
		Long: "Answer the connections that a VM with --ask holds. With only a NAME, it puts each question to you as it comes.\n" +
			"once and no are for the connections that wait now. always is `quoll allow`, and never refuses without asking from then on.",
		Example: "  quoll approve dev\n  quoll approve dev --list\n  quoll approve dev example.com:443 once",
	}
	list, asJSON := cmd.Flags().Bool("list", false, "print the questions that wait"), jsonFlag(cmd)
	cmd.RunE = withHome(func(home home, cmd *cobra.Command, args []string) error {
		if len(args) == 2 || len(args) == 3 && (*list || *asJSON) {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		vm, record, err := findRunning(home, args[0])
		if err != nil {
			return err
		} else if !record.Settings.Ask {
			return fmt.Errorf("%s asks nothing\nhint: run `quoll update %[1]s --ask`", vm.Name)
		}
		a := approver{home, vm, record, &ask.Follower{Journal: home.Journal(vm.Name), VMID: record.ID}}
		if *list || *asJSON {
			return a.list(*asJSON)
		}
		return interruptible(attach.Signals(), func(ctx context.Context) error {
			if len(args) == 3 {
				return a.answerTyped(ctx, args[1], args[2])
			}
			return a.converse(ctx)
		})
	})
	return cmd
}

type approver struct {
	home      home
	vm        store.VM
	record    store.Record
	questions *ask.Follower
}

func (a approver) list(asJSON bool) error {
	waiting, err := a.questions.Waiting()
	rows := [][]string{{"TARGET", "TIME LEFT", ""}}
	for _, q := range waiting {
		rows = append(rows, []string{q.Target, time.Until(q.Expires).Round(time.Second).String(), q.Warning()})
	}
	return printList(asJSON, waiting, rows, err)
}

func (a approver) answerTyped(ctx context.Context, target, typed string) error {
	answer, err := parseAnswer(typed)
	g, grantErr := grant.Parse(target)
	waiting, readErr := a.questions.Waiting()
	if err := cmp.Or(err, grantErr, readErr); err != nil {
		return err
	}
	// A name with no port will do, if that leaves no doubt.
	waiting = slices.DeleteFunc(waiting, func(q ask.Question) bool {
		asked, _ := grant.Parse(q.Target)
		return !g.Single() || !asked.Within([]grant.Grant{g})
	})
	if len(waiting) != 1 {
		return fmt.Errorf("%d questions wait about %s\nhint: `quoll approve %s --list` shows them, and `quoll allow` needs none", len(waiting), g, a.vm.Name)
	}
	return a.answer(ctx, waiting[0], answer)
}

func (a approver) converse(ctx context.Context) error {
	if !prompt.Possible() {
		return fmt.Errorf("there is no terminal on which to ask\nhint: look with `quoll approve %s --list`, then run `quoll approve %[1]s TARGET once`", a.vm.Name)
	}
	defer a.home.announceQuestions(a.vm, a.record, false)()
	report.Say(fmt.Sprintf("waiting for the questions of %s; Ctrl-C leaves", a.vm.Name))
	for ; ctx.Err() == nil && a.vm.Supervised(); time.Sleep(ask.Interval) {
		waiting, err := a.questions.Waiting()
		if err == nil && len(waiting) > 0 {
			err = a.put(ctx, waiting[0])
		}
		if errors.Is(err, io.EOF) || ctx.Err() != nil {
			return nil
		} else if err != nil {
			report.Say(err.Error())
		}
	}
	report.Say(a.vm.Name + " has stopped")
	return nil
}

// put keeps a question on the screen until the user has answered, even if it has lapsed. Were the next
// to take its place, a guest could time that to catch an answer which was meant for this one.
func (a approver) put(ctx context.Context, q ask.Question) error {
	target := q.Target
	if warning := q.Warning(); warning != "" {
		target += ", " + warning
	}
	short := map[string]string{"o": answerOnce, "a": answerAlways, "n": answerNo, "": answerNo}
	for {
		typed, err := prompt.Line(ctx, fmt.Sprintf("%s wants to reach %s. Allow [o]nce, [a]lways, [N]o or never?", a.vm.Name, target))
		if err != nil {
			return err
		}
		if answer, err := parseAnswer(cmp.Or(short[typed], typed)); err == nil {
			if time.Now().After(q.Expires) {
				report.Say("that connection had waited too long, and was refused")
			}
			return a.answer(ctx, q, answer)
		}
	}
}

// answer returns when the connections have been dealt with.
func (a approver) answer(ctx context.Context, q ask.Question, answer string) (err error) {
	switch answer {
	case answerAlways:
		err = changeGrants(ctx, a.home, a.vm, "allow", addGrants, q.Target)
	case answerNever:
		err = changeGrants(ctx, a.home, a.vm, answer, func(_ context.Context, _ home, record *store.Record, texts []string) ([]string, error) {
			record.Settings.Never = config.Union(record.Settings.Never, texts...)
			return texts, nil
		}, q.Target)
	default:
		err = a.answerHeld(ctx, q, answer == answerOnce)
	}
	if err == nil {
		a.home.note(a.vm.Name, a.record.ID, audit.Event{Kind: audit.EventApproval, Target: q.Target, Reason: answer})
		a.awaitClose(ctx, q)
	}
	return err
}

func (a approver) answerHeld(ctx context.Context, q ask.Question, allow bool) error {
	if allow {
		if _, err := addGrants(ctx, a.home, &store.Record{Settings: a.home.limits.Defaults()}, []string{q.Target}); err != nil {
			return err
		}
	}
	turn, err := a.vm.AwaitTurn()
	if err != nil {
		return err
	}
	defer turn.Close()
	_, err = client.IfRunning(a.vm, func(session store.Session) error {
		if err := boot.Answer(a.vm, session, settings.Answer{Target: q.Target, Allow: allow}); err != nil || !allow {
			return err
		}
		a.awaitClose(ctx, q)
		return boot.Answer(a.vm, session)
	})
	return err
}

func (a approver) awaitClose(ctx context.Context, q ask.Question) {
	for deadline := time.Now().Add(dialPatience); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if open, _ := a.questions.Open(); !slices.Contains(open, q) {
			return
		}
	}
}

// announceQuestions tells the desktop, and if aloud stderr, of each question until it is stopped.
// Of several commands that attend one VM, one tells the desktop.
func (h home) announceQuestions(vm store.VM, record store.Record, aloud bool) (stop func()) {
	if !record.Settings.Ask {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var done sync.WaitGroup
	done.Go(func() {
		var voice *os.File
		defer func() { _ = voice.Close() }()
		(&ask.Follower{Journal: h.Journal(vm.Name), VMID: record.ID}).Announce(ctx, func(q ask.Question) {
			if aloud {
				report.Say(fmt.Sprintf("holding a connection to %s\nhint: answer with `quoll approve %s`", q.Target, vm.Name))
			}
			if voice == nil {
				voice = vm.TakeVoice()
			}
			if voice != nil {
				ask.Notify(ctx, projects(record.Settings), vm.Name, q)
			}
		})
	})
	return func() { cancel(); done.Wait() }
}
