package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/boot"
	"quoll/cli/internal/install"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/review"
	"quoll/cli/internal/spec"
	"quoll/cli/internal/store"
	"quoll/schemas/control"
)

// statusLeft says that some changes could not be applied or discarded.
const statusLeft = exitStatus(1)

func (h home) worker() (boot.Worker, error) {
	installation, err := install.Find()
	return boot.Worker{Install: installation, Limits: h.limits}, err
}

// openReview fails with os.ErrNotExist if nothing is kept under that name.
func (h home) openReview(name string) (*review.Review, error) {
	stored, err := h.Review(name)
	if err != nil {
		return nil, err
	}
	worker, err := h.worker()
	if err != nil {
		return nil, err
	}
	return review.Open(h.Home, worker, stored)
}

// withReview gives act a review with the arguments' paths selected, or nil for a VM that has never run.
func withReview(act func(context.Context, home, *review.Review) error) func(*cobra.Command, []string) error {
	return withHome(func(home home, _ *cobra.Command, args []string) error {
		r, err := home.openReview(args[0])
		if errors.Is(err, os.ErrNotExist) {
			_, record, err := find(home, args[0])
			if err != nil {
				return err
			} else if !slices.ContainsFunc(record.Settings.Shares, func(s spec.Share) bool { return s.Mode == spec.Review }) {
				return fmt.Errorf("%s has no share in review mode\nhint: make one with --share FOLDER:review", args[0])
			}
			return act(context.Background(), home, nil)
		} else if err != nil {
			return err
		}
		defer r.Close()
		here, _ := realFolder() // Without it, paths start at the share.
		if err := r.Select(args[1:], here); err != nil {
			return err
		}
		return interruptible(attach.Signals(), func(ctx context.Context) error { return act(ctx, home, r) })
	})
}

func reviewDiffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "diff NAME [PATH...]", Short: "Show what a VM has changed in its shares in review mode", Example: "  quoll diff dev src", Args: takes(1, -1),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = withReview(func(ctx context.Context, _ home, r *review.Review) error {
		type listed struct {
			Share     string `json:"share"`
			Path      string `json:"path"`
			Change    string `json:"change"`
			Kind      string `json:"kind"`
			RunByHost bool   `json:"run_by_host"`
			Conflict  string `json:"conflict"`
			Patch     string `json:"patch"`
		}
		list := []listed{}
		changes, err := show(ctx, r, func(c review.Change) error {
			if !*asJSON {
				return review.WritePatch(os.Stdout, c)
			}
			var patch strings.Builder
			err := review.WritePatch(&patch, c)
			list = append(list, listed{r.Shares[c.Share].Host, c.Path, c.Verb(), c.Kind(), c.RunByHost, c.Problem, patch.String()})
			return err
		})
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(list)
		}
		fmt.Fprintln(os.Stderr, review.Summary(changes))
		return nil
	})
	return cmd
}

func show(ctx context.Context, r *review.Review, patch func(review.Change) error) ([]review.Change, error) {
	if r == nil {
		return nil, nil
	}
	changes, err := r.List(ctx, patch)
	if err != nil {
		return nil, err
	}
	return changes, r.Remember(changes)
}

func applyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "apply NAME [PATH...]", Short: "Make a VM's changes in review mode on the host", Example: "  quoll apply dev src README.md", Args: takes(1, -1),
	}
	yes := cmd.Flags().BoolP("yes", "y", false, "do not show the changes and ask; if diff has shown them, they must still be the same")
	cmd.RunE = withReview(func(ctx context.Context, home home, r *review.Review) error {
		agree := agreeNow
		if *yes {
			agree = agreedBefore
		}
		return settle(ctx, home, r, "applied", agree, func(ctx context.Context, changes []review.Change) ([]review.Change, error) {
			failed, err := r.Apply(ctx, changes)
			event := control.Event{Kind: control.EventApply, Reason: fmt.Sprint(review.Count(len(changes)-len(failed)), " applied")}
			if err != nil {
				event.Reason = "it failed, perhaps halfway: " + err.Error()
			}
			var folders []string
			for _, change := range changes {
				folders = spec.Union(folders, r.Shares[change.Share].Host)
			}
			event.Target = strings.Join(folders, ", ")
			home.note(r.Name, r.VMID, event)
			return failed, err
		})
	})
	return cmd
}

func agreeNow(ctx context.Context, r *review.Review) ([]review.Change, error) {
	if !term.IsTerminal(0) {
		return nil, fmt.Errorf("there is no terminal on which to ask\nhint: look with `quoll diff %s`, then run `quoll apply --yes %[1]s`", r.Name)
	}
	changes, err := show(ctx, r, func(c review.Change) error { return review.WritePatch(os.Stdout, c) })
	if err != nil || len(changes) == 0 {
		return nil, err
	}
	if fmt.Fprintln(os.Stderr, review.Summary(changes)); prompt.Yes(ctx, "Apply?") {
		return changes, nil
	}
	report.Say("nothing was applied")
	return nil, statusLeft
}

func agreedBefore(ctx context.Context, r *review.Review) ([]review.Change, error) {
	changes, err := r.List(ctx, nil)
	if err != nil {
		return nil, err
	}
	unseen, err := r.Unseen(changes)
	if len(unseen) > 0 {
		return nil, fmt.Errorf("nothing was applied, since these are not as `quoll diff` showed them:\n%s\nhint: look again with `quoll diff %s`", review.Summary(unseen), r.Name)
	} else if len(changes) > 0 {
		fmt.Fprintln(os.Stderr, review.Summary(changes))
	}
	return changes, err
}

func discardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "discard NAME [PATH...]", Short: "Drop a VM's changes in review mode", Example: "  quoll discard dev build", Args: takes(1, -1),
	}
	cmd.RunE = withReview(func(ctx context.Context, home home, r *review.Review) error {
		if r != nil && cmd.Flags().NArg() == 1 {
			// This works even if the host's folder has gone.
			if removed, err := home.removeIdleReview(r.Review); removed || err != nil {
				return err
			}
		}
		return settle(ctx, home, r, "discarded", func(ctx context.Context, r *review.Review) ([]review.Change, error) { return r.List(ctx, nil) }, r.Discard)
	})
	return cmd
}

// settle acts on the changes that choose returns, and then removes a review that has none left.
func settle(ctx context.Context, home home, r *review.Review, done string,
	choose func(context.Context, *review.Review) ([]review.Change, error), act func(context.Context, []review.Change) ([]review.Change, error),
) (err error) {
	var changes, failed []review.Change
	if r != nil {
		changes, err = choose(ctx, r)
	}
	if err == nil && len(changes) > 0 {
		failed, err = act(ctx, changes)
	}
	if err != nil {
		return err
	}
	for _, c := range failed {
		report.Say(report.Escape(fmt.Sprintf("conflict: %s was not %s: %s", c.Name, done, c.Problem)))
	}
	if report.Say(done + " " + review.Count(len(changes)-len(failed))); len(failed) > 0 {
		return statusLeft
	} else if r == nil {
		return nil
	}
	_, err = home.sweepReview(ctx, r)
	return err
}

// sweepReview returns how many changes are left, and removes the review if none is and no guest can add one.
func (h home) sweepReview(ctx context.Context, r *review.Review) (int, error) {
	claim, idle := h.claimIfIdle(r.Name)
	if claim != nil {
		defer claim.Release()
	}
	r.SelectAll()
	left, err := r.List(ctx, nil)
	if err != nil || len(left) > 0 || !idle {
		return len(left), err
	}
	return 0, r.Remove()
}

func (h home) removeIdleReview(r store.Review) (bool, error) {
	claim, idle := h.claimIfIdle(r.Name)
	if claim != nil {
		defer claim.Release()
	} else if !idle {
		return false, nil
	}
	err := r.Remove()
	if err == nil {
		report.Say("discarded every change")
	}
	return true, err
}

// claimIfIdle returns no claim for a VM that has gone.
func (h home) claimIfIdle(name string) (_ *store.Claim, idle bool) {
	vm, err := h.VM(name)
	if err != nil {
		return nil, errors.Is(err, store.ErrNoVM)
	}
	claim, err := vm.Claim(0)
	return claim, err == nil
}

// reportReview tells the user of the changes that outlive a VM.
func (h home) reportReview(name string) {
	r, err := h.openReview(name)
	if errors.Is(err, os.ErrNotExist) {
		return
	}
	left := 0
	if err == nil {
		defer r.Close()
		left, err = h.sweepReview(context.Background(), r)
	}
	if err != nil {
		report.Say(fmt.Sprintf("warning: the changes of %s are kept, and cannot be listed: %v", name, err))
	} else if left > 0 {
		report.Say(fmt.Sprintf("kept %s for review\nhint: see them with `quoll diff %s`, then run `quoll apply %[2]s` or `quoll discard %[2]s`", review.Count(left), name))
	}
}
