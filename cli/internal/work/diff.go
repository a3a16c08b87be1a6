package work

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

	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/patch"
	"quoll/cli/internal/report"
	"quoll/cli/internal/review"
	"quoll/internal/git"
)

// BeginDiff brings the checkpoints up to date. First it notes that the user is looking, so that
// however the diff ends, `apply --yes` passes nothing that it has not shown.
func (w *Held) BeginDiff(ctx context.Context) error {
	if w.review != nil {
		if err := w.review.MarkDiffStarted(); err != nil {
			return err
		}
	}
	if err := w.eachView(ctx, func(c *clone.Clone, _ *clone.View) error { return c.MarkDiffStarted() }); err != nil {
		return err
	}
	if err := w.manager.CollectClones(ctx, w.name); err != nil && ctx.Err() == nil {
		report.Say(fmt.Sprintf("warning: this is the last checkpoint, since the clone cannot be read now: %v", err))
	}
	return nil
}

// ShowJSON prints each change with its patch, as JSON.
func (w *Held) ShowJSON(ctx context.Context) error {
	return w.show(ctx, clone.TextPatches, func() (bool, error) { return true, report.JSON(w.listed(), "  ") })
}

// ShowStat prints how much of each file has changed.
func (w *Held) ShowStat(ctx context.Context) error {
	return w.show(ctx, clone.NoPatches, func() (bool, error) {
		if !w.isEmpty() {
			rows := slices.Concat(w.cloneRows(), w.reviewRows())
			fmt.Println(strings.Join(patch.Stat(rows, math.MaxInt), "\n"))
		}
		w.sayCommits()
		return false, nil
	})
}

// ShowPatches prints the patches, through the user's pager if there is a terminal, and then a summary.
func (w *Held) ShowPatches(ctx context.Context) error {
	patches := clone.ExactPatches
	if patch.OnTerminal() {
		patches = clone.TextPatches
	}
	return w.show(ctx, patches, func() (bool, error) {
		whole, err := patch.Show(w.projects(), func(out io.Writer) error {
			// The files that the host's tools may run come first.
			if err := w.writePatches(ctx, out, patches, true); err != nil {
				return err
			}
			return w.writePatches(ctx, out, patches, false)
		})
		if err != nil {
			return false, err
		}
		w.sayOnlyCommitted()
		w.sayCommits()
		report.Plain(review.Summary(w.allChanges()))
		return whole, nil
	})
}

// show notes what the user is about to see. If write reports that it wrote every patch whole, show notes that too.
func (w *Held) show(ctx context.Context, patches clone.Patches, write func() (whole bool, _ error)) error {
	// With SIGPIPE caught, a reader that has gone is an error instead of our death.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	if w.review != nil {
		patches = max(patches, clone.TextPatches) // A review's counts come from its patches.
	}
	if err := w.load(ctx, patches); err != nil {
		return err
	}
	if err := w.eachView(ctx, (*clone.Clone).MarkDiffed); err != nil {
		return err
	}
	if w.review != nil {
		if err := w.review.MarkDiffed(w.changes); err != nil {
			return err
		}
	}
	whole, err := write()
	if err != nil || !whole {
		return err
	}
	if w.review != nil {
		if err := w.review.MarkReviewed(w.changes); err != nil {
			return err
		}
	}
	return w.eachView(ctx, (*clone.Clone).MarkReviewed)
}

// writePatches writes those of the files that the host's tools may run, or those of the others.
func (w *Held) writePatches(ctx context.Context, out io.Writer, patches clone.Patches, runByHost bool) error {
	var text strings.Builder
	for _, c := range w.clones {
		for _, file := range c.view.Files {
			if file.RunByHost == runByHost {
				text.WriteString(file.Patch)
			}
		}
	}
	changes := filterChanges(w.changes, runByHost)
	if patches != clone.ExactPatches {
		for _, change := range changes {
			text.WriteString(review.Patch(change))
		}
	}
	if _, err := io.WriteString(out, text.String()); err != nil {
		return err
	}
	if patches == clone.ExactPatches && len(changes) > 0 {
		return w.review.WriteExact(ctx, out, changes)
	}
	return nil
}

func filterChanges(changes []review.Change, runByHost bool) []review.Change {
	return slices.DeleteFunc(slices.Clone(changes), func(c review.Change) bool { return c.RunByHost != runByHost })
}

// allChanges describes the clones' files as a review does its own. Those that the host's tools may run come first.
func (w *Held) allChanges() []review.Change {
	var all []review.Change
	for _, c := range w.clones {
		for _, file := range c.view.Files {
			all = append(all, review.FromClone(file, c.prefix))
		}
	}
	all = append(all, w.changes...)
	return slices.Concat(filterChanges(all, true), filterChanges(all, false))
}

// sayOnlyCommitted shows the changes that only the commits hold. They are no part of the working tree's patch.
func (w *Held) sayOnlyCommitted() {
	for _, c := range w.clones {
		for _, file := range c.view.Committed {
			report.Say(report.Escape(fmt.Sprintf("a commit has this change to %s, which its working tree does not%s:",
				path.Join(c.prefix, file.Path), remark(file.RunByHost, ""))))
			fmt.Fprint(os.Stderr, patch.Visible(file.Patch))
		}
	}
}

// sayCommits lists the commits, and the conflicts that belong to no file.
func (w *Held) sayCommits() {
	for _, c := range w.clones {
		if len(c.view.Commits) > 0 {
			heading := report.Count(len(c.view.Commits), "commit") + " in " + report.Escape(c.share.Host)
			report.Say(heading + "\n" + strings.Join(c.view.Log(), "\n"))
		}
		var others []string
		for _, conflict := range c.view.Conflicts {
			if !slices.ContainsFunc(c.view.Files, func(f clone.File) bool { return f.Path == conflict.Path }) {
				others = append(others, report.Escape(conflict.Path+": "+conflict.Reason))
			}
		}
		if len(others) > 0 {
			report.Say("conflict: " + report.Names(others))
		}
	}
}

// maxListed bounds the changes that a summary names.
const maxListed = 20

// sayChanges prints how many changes there are, then the suffix, and then the first few of them.
func sayChanges(changes []review.Change, suffix string) {
	lines := strings.Split(review.Summary(changes), "\n")[:len(changes)]
	if len(lines) > maxListed {
		lines = append(lines[:maxListed], fmt.Sprintf("and %d more", len(changes)-maxListed))
	}
	heading := review.Count(len(changes)) + suffix
	report.Say(strings.Join(slices.Insert(lines, 0, heading), "\n"))
}

func remark(runByHost bool, conflict string) string {
	text := ""
	if runByHost {
		text = "  [! your own tools may run this]"
	}
	if conflict != "" {
		text += "  [conflict: " + conflict + "]"
	}
	return text
}

func (w *Held) cloneRows() []patch.Row {
	var rows []patch.Row
	for _, c := range w.clones {
		for _, file := range c.view.Files {
			name := path.Join(c.prefix, file.Path)
			if file.OldPath != "" {
				name = path.Join(c.prefix, file.OldPath) + " => " + name
			}
			rows = append(rows, patch.Row{Name: name, Count: file.Count, Note: remark(file.RunByHost, file.Conflict)})
		}
		for _, file := range c.view.Committed {
			note := "  [only in a commit]" + remark(file.RunByHost, "")
			rows = append(rows, patch.Row{Name: path.Join(c.prefix, file.Path), Count: file.Count, Note: note})
		}
	}
	return rows
}

func (w *Held) reviewRows() []patch.Row {
	var rows []patch.Row
	for _, change := range w.changes {
		if change.Kind() == "folder" {
			continue
		}
		count := patch.CountHunks(change.Removal + change.Patch)
		count.Binary = change.Unshown
		rows = append(rows, patch.Row{Name: change.Name, Count: count, Note: remark(change.RunByHost, change.Problem)})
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

func (w *Held) listed() []listedChange {
	list := []listedChange{}
	for _, c := range w.clones {
		for _, file := range c.view.Files {
			list = append(list, listedFile(c.share, file, false))
		}
		for _, file := range c.view.Committed {
			list = append(list, listedFile(c.share, file, true))
		}
	}
	for _, change := range w.changes {
		list = append(list, listedChange{
			Share:     w.review.Shares[change.Share].Host,
			Path:      change.Path,
			Change:    change.Verb(),
			Kind:      change.Kind(),
			RunByHost: change.RunByHost,
			Conflict:  change.Problem,
			Patch:     patch.Visible(review.Patch(change)),
		})
	}
	return list
}

func listedFile(share config.Share, file clone.File, onlyInCommit bool) listedChange {
	change := review.FromClone(file, "")
	kind := change.Kind()
	if cmp.Or(file.New.Mode, file.Old.Mode) == git.ModeSubmodule {
		kind = "submodule"
	}
	return listedChange{
		Share:        share.Host,
		Path:         file.Path,
		Change:       change.Verb(),
		Kind:         kind,
		RunByHost:    file.RunByHost,
		Conflict:     file.Conflict,
		Patch:        file.Patch,
		OldPath:      file.OldPath,
		OnlyInCommit: onlyInCommit,
	}
}
