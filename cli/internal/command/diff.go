package command

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/patch"
	"quoll/cli/internal/report"
	"quoll/cli/internal/review"
	"quoll/internal/git"
)

func heldDiffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "diff [NAME [PATH...]]", Short: "Show what a VM has changed in its clones and its shares in review mode",
		Example: "  quoll diff\n  quoll diff dev --stat\n  quoll diff dev src",
	}
	asJSON := jsonFlag(cmd)
	stat := cmd.Flags().Bool("stat", false, "show how much of each file has changed, and no patch")
	cmd.MarkFlagsMutuallyExclusive("json", "stat")
	cmd.RunE = withHeld(func(ctx context.Context, w *heldWork) error {
		if err := w.noteLooking(ctx); err != nil {
			return err
		}
		if err := w.home.collectClones(ctx, w.name); err != nil && ctx.Err() == nil {
			report.Say(fmt.Sprintf("warning: this is the last checkpoint, since the clone cannot be read now: %v", err))
		}
		switch {
		case *asJSON:
			return w.show(ctx, clone.TextPatches, func() (bool, error) { return true, printJSON(w.listed()) })
		case *stat:
			return w.show(ctx, clone.NoPatches, func() (bool, error) {
				if !w.isEmpty() {
					fmt.Println(strings.Join(patch.Stat(w.statRows(), math.MaxInt), "\n"))
				}
				w.sayCommits()
				return false, nil
			})
		}
		return w.showPatches(ctx)
	})
	return cmd
}

// noteLooking comes first, so that however a diff ends, `apply --yes` passes nothing that it has not shown.
func (w *heldWork) noteLooking(ctx context.Context) error {
	if w.review != nil {
		if err := w.review.NoteLooking(); err != nil {
			return err
		}
	}
	return w.eachView(ctx, func(c *clone.Clone, _ *clone.View) error { return c.NoteLooking() })
}

// show notes what the user is about to see, and once write has written all of each patch, notes that too.
func (w *heldWork) show(ctx context.Context, patches clone.Patches, write func() (whole bool, _ error)) error {
	// With SIGPIPE caught, a reader that has gone is an error instead of our death.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	// A review's counts come from its patches.
	if w.review != nil {
		patches = max(patches, clone.TextPatches)
	}
	if err := w.look(ctx, patches); err != nil {
		return err
	}
	if err := w.eachView(ctx, (*clone.Clone).NoteLook); err != nil {
		return err
	}
	if w.review != nil {
		if err := w.review.NoteLook(w.changes); err != nil {
			return err
		}
	}
	if whole, err := write(); err != nil || !whole {
		return err
	}
	if w.review != nil {
		if err := w.review.NoteSeen(w.changes); err != nil {
			return err
		}
	}
	return w.eachView(ctx, (*clone.Clone).NoteSeen)
}

func (w *heldWork) showPatches(ctx context.Context) error {
	patches := clone.ExactPatches
	if patch.OnTerminal() {
		patches = clone.TextPatches
	}
	return w.show(ctx, patches, func() (bool, error) {
		whole, err := patch.Show(w.projects(), func(out io.Writer) error { return w.writePatches(ctx, out, patches) })
		if err != nil {
			return false, err
		}
		w.sayCommitted(func(clone.File) bool { return true })
		w.sayCommits()
		fmt.Fprintln(os.Stderr, review.Summary(w.allChanges()))
		return whole, nil
	})
}

// writePatches puts the files that the host's tools may run first.
func (w *heldWork) writePatches(ctx context.Context, out io.Writer, patches clone.Patches) error {
	for _, first := range []bool{true, false} {
		var text strings.Builder
		for _, c := range w.clones {
			for _, file := range c.view.Files {
				if file.RunByHost == first {
					text.WriteString(file.Patch)
				}
			}
		}
		changes := slices.DeleteFunc(slices.Clone(w.changes), func(c review.Change) bool { return c.RunByHost != first })
		if patches != clone.ExactPatches {
			for _, change := range changes {
				text.WriteString(review.Patch(change))
			}
		}
		if _, err := io.WriteString(out, text.String()); err != nil {
			return err
		}
		if patches == clone.ExactPatches && len(changes) > 0 {
			if err := w.review.WriteExact(ctx, out, changes); err != nil {
				return err
			}
		}
	}
	return nil
}

// allChanges describes the clones' files as a review does its own. Those that the host's tools may run come first.
func (w *heldWork) allChanges() (all []review.Change) {
	for _, c := range w.clones {
		for _, file := range c.view.Files {
			all = append(all, review.FromClone(file, c.prefix))
		}
	}
	all = append(all, w.changes...)
	return slices.Concat(
		slices.DeleteFunc(slices.Clone(all), func(c review.Change) bool { return !c.RunByHost }),
		slices.DeleteFunc(all, func(c review.Change) bool { return c.RunByHost }),
	)
}

// sayCommitted shows the chosen changes that only the commits hold. They are no part of the patch of the working tree.
func (w *heldWork) sayCommitted(choose func(clone.File) bool) {
	for _, c := range w.clones {
		for _, file := range c.view.Committed {
			if choose(file) {
				report.Say(report.Escape(fmt.Sprintf("a commit has this change to %s, which its working tree does not%s:", path.Join(c.prefix, file.Path), noteOn(file.RunByHost, ""))))
				fmt.Fprint(os.Stderr, patch.Visible(file.Patch))
			}
		}
	}
}

// sayCommits lists the commits, and the conflicts that belong to no file.
func (w *heldWork) sayCommits() {
	for _, c := range w.clones {
		if len(c.view.Commits) > 0 {
			report.Say(report.Count(len(c.view.Commits), "commit") + " in " + report.Escape(c.share.Host) + "\n" + strings.Join(c.view.Log(), "\n"))
		}
		var others []string
		for _, conflict := range c.view.Conflicts {
			if !slices.ContainsFunc(c.view.Files, func(f clone.File) bool { return f.Path == conflict.Path }) {
				others = append(others, report.Escape(conflict.Path+": "+conflict.Reason))
			}
		}
		if len(others) > 0 {
			report.Say("conflict: " + clone.Some(others))
		}
	}
}

func noteOn(runByHost bool, conflict string) (note string) {
	if runByHost {
		note = "  [! your own tools may run this]"
	}
	if conflict != "" {
		note += "  [conflict: " + conflict + "]"
	}
	return note
}

func (w *heldWork) statRows() (rows []patch.Row) {
	for _, c := range w.clones {
		for _, file := range c.view.Files {
			name := path.Join(c.prefix, file.Path)
			if file.OldPath != "" {
				name = path.Join(c.prefix, file.OldPath) + " => " + name
			}
			rows = append(rows, patch.Row{Name: name, Count: file.Count, Note: noteOn(file.RunByHost, file.Conflict)})
		}
		for _, file := range c.view.Committed {
			rows = append(rows, patch.Row{Name: path.Join(c.prefix, file.Path), Count: file.Count, Note: "  [only in a commit]" + noteOn(file.RunByHost, "")})
		}
	}
	for _, change := range w.changes {
		if change.Kind() != "folder" {
			count := patch.CountHunks(change.Removal + change.Patch)
			count.Binary = change.Unshown
			rows = append(rows, patch.Row{Name: change.Name, Count: count, Note: noteOn(change.RunByHost, change.Problem)})
		}
	}
	return rows
}

// A listedChange is one item of `diff --json`.
type listedChange struct {
	Share     string `json:"share"`
	Path      string `json:"path"`
	Change    string `json:"change"`
	Kind      string `json:"kind"`
	RunByHost bool   `json:"run_by_host"`
	Conflict  string `json:"conflict"`
	Patch     string `json:"patch"`

	OldPath      string `json:"old_path,omitempty"`
	OnlyInCommit bool   `json:"only_in_commit,omitempty"`
}

func (w *heldWork) listed() []listedChange {
	list := []listedChange{}
	for _, c := range w.clones {
		for i, file := range slices.Concat(c.view.Files, c.view.Committed) {
			change := review.FromClone(file, "")
			item := listedChange{c.share.Host, file.Path, change.Verb(), change.Kind(), file.RunByHost, file.Conflict, file.Patch, file.OldPath, i >= len(c.view.Files)}
			if cmp.Or(file.New.Mode, file.Old.Mode) == git.ModeSubmodule {
				item.Kind = "submodule"
			}
			list = append(list, item)
		}
	}
	for _, c := range w.changes {
		list = append(list, listedChange{
			Share: w.review.Shares[c.Share].Host, Path: c.Path, Change: c.Verb(), Kind: c.Kind(), RunByHost: c.RunByHost, Conflict: c.Problem, Patch: patch.Visible(review.Patch(c)),
		})
	}
	return list
}
