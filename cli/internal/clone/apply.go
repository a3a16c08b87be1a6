package clone

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/staging"
	"quoll/cli/internal/store"
	"quoll/internal/git"
)

// An Outcome is what an apply has done.
type Outcome struct {
	Commits, Files int
	// Branch is where the commits are.
	Branch string
	Signed bool
	// NotRun are the programs in the project whose filters the files did not go through.
	NotRun []string
	// Before are the refs that hold the user's uncommitted versions of the files that were changed.
	Before []string
}

func (o Outcome) String() string {
	text := report.Count(o.Files, "changed file")
	if o.Commits == 0 {
		return text
	}
	commits := report.Count(o.Commits, "commit")
	if o.Signed {
		commits = report.Count(o.Commits, "signed commit")
	}
	return fmt.Sprintf("%s on %s, and %s", commits, o.Branch, text)
}

// Admit returns a Refusal if the work that a view shows cannot be applied as it is.
func (c *Clone) Admit(v *View) error {
	if len(v.Conflicts) > 0 {
		var lines []string
		for _, conflict := range v.Conflicts[:min(len(v.Conflicts), maxListed)] {
			lines = append(lines, report.Escape(fmt.Sprintf("conflict: %s: %s", conflict.Path, conflict.Reason)))
		}
		if more := len(v.Conflicts) - len(lines); more > 0 {
			lines = append(lines, fmt.Sprint("and ", more, " more"))
		}
		return &Refusal{"nothing was applied:\n" + strings.Join(lines, "\n"), c.mergeHint(v)}
	}
	var unseen []string
	for _, file := range slices.Concat(v.Files, v.Committed) {
		if file.RunByHost && !slices.Contains(c.record.Seen, file.version()) && !slices.Contains(v.only, file.Path) {
			unseen = append(unseen, report.Escape(file.Path))
		}
	}
	if len(unseen) > 0 {
		return RefuseUnseen(c.Name, unseen)
	}
	return nil
}

// RefuseUnseen is for files that the host's tools may run, and that were neither shown whole nor named.
func RefuseUnseen(vm string, names []string) *Refusal {
	return &Refusal{
		"nothing was applied, since your own tools may run these, and they have not been shown whole: " + Some(names),
		fmt.Sprintf("look with `quoll diff %s`; to take one that cannot be shown, name it with `quoll apply %[1]s PATH`", vm),
	}
}

// maxListed bounds the conflicts that a refusal names.
const maxListed = 20

// mergeHint gives the git command that starts the merge.
func (c *Clone) mergeHint(v *View) string {
	branch := cmp.Or(c.record.Published.Branch, branchText(c.branchName()))
	hint := "to merge by hand, run `git merge " + branch + "`"
	if v.plan.dirty {
		hint = "to merge by hand, run `git merge --autostash " + branch + "`"
	}
	if slices.ContainsFunc(v.Conflicts, func(conflict Conflict) bool { return conflict.Reason == reasonUnseenFile }) {
		hint = fmt.Sprintf("move yours aside and apply again, or drop the agent's with `quoll discard %s PATH`\nhint: %s, which overwrites an ignored file", c.Name, hint)
	}
	for _, s := range v.plan.steps {
		if s.base.Path != "" && len(s.conflicts) > 0 {
			hint += report.Escape(fmt.Sprintf(", and in %s `git merge %s`", s.base.Path, branchText(c.branchName())))
		}
	}
	if left := c.record.Published.LeftOut; len(left) > 0 {
		hint += fmt.Sprintf("\nhint: that branch lacks its changes to your uncommitted %s; `quoll diff %s PATH` has them", report.Escape(Some(left)), c.Name)
	}
	return hint
}

// Stage prepares the changes that a view shows, for staging.Commit within this operation. The view must be of this operation too,
// and admitted. There is no part if there is nothing to change. Once the parts are committed, NoteApplied must follow.
func (c *Clone) Stage(decision store.Decision, v *View) (parts []staging.Part, outcome Outcome, _ error) {
	outcome = Outcome{Commits: len(v.Commits), Files: len(v.Files), Branch: branchText(v.plan.hostBranch)}
	next := c.latest
	next.Base = slices.Clone(next.Base)
	for _, s := range v.plan.steps {
		if err := c.exportLFS(s.repository, s.agent); err != nil {
			return nil, outcome, err
		}
		if err := c.landCommits(s, &outcome); err != nil {
			return nil, outcome, err
		}
		if err := c.keepUncommitted(s, &outcome); err != nil {
			return nil, outcome, err
		}
		if len(s.writes) > 0 {
			outcome.NotRun = config.Union(outcome.NotRun, s.repository.programs...)
		}
		base := &next.Base[slices.IndexFunc(next.Base, func(b git.State) bool { return b.Path == s.base.Path })]
		base.Head, base.Index, base.Work = s.agent.Head, s.agent.Index, s.agent.Work
		if base.Path == "" && s.tip != base.Head {
			next.Twin = s.tip
		} else if base.Path == "" {
			next.Twin = ""
		}
	}
	if len(v.plan.steps) == 0 {
		return nil, outcome, nil
	}
	entry, err := c.write(next, "apply")
	if err != nil {
		return nil, outcome, err
	}
	t, err := c.prepare(decision, v.plan.steps, entry)
	if err != nil {
		return nil, outcome, err
	}
	return []staging.Part{t}, outcome, nil
}

// NoteApplied records that what a view shows has been applied.
func (c *Clone) NoteApplied(v *View) error {
	for _, s := range v.plan.steps {
		added := git.Entries{}
		for _, change := range s.changes {
			added[change.Path] = change.New
		}
		s.repository.MakeSubmoduleDirs(added)
	}
	// Naming a file also admits the version of it that a commit holds.
	for _, file := range v.named {
		c.record.Seen = append(c.record.Seen, file.version())
	}
	if v.only == nil {
		c.record.Look, c.record.Seen = "", nil
	}
	return c.save()
}

// keepUncommitted commits, under a ref of Quoll's, what the user has not committed of the files that a step replaces.
// The agent may have stashed or cleaned away those changes, and git would have no other copy.
func (c *Clone) keepUncommitted(s *step, outcome *Outcome) error {
	written := map[string]bool{}
	for _, change := range s.writes {
		written[change.Path] = change.Old.IsFile()
	}
	committed, err := c.work.treeOf(s.host.Head)
	if err != nil {
		return err
	}
	tree, err := c.work.take(committed, s.host.Work, func(change git.Change) bool { return written[change.Path] })
	if err != nil || tree == committed {
		return err
	}
	commit, err := c.work.write(newCommit(tree, []string{s.host.Head}, s.identity, "Your uncommitted changes before an apply of "+c.Name, time.Now()))
	if err != nil {
		return err
	}
	if err := c.export(s.repository.Checkout, []string{commit}, s.host.Commits()); err != nil {
		return err
	}
	ref, err := c.place(s.repository, path.Join("refs/quoll", c.refOwner(), "before-apply"), commit)
	outcome.Before = append(outcome.Before, strings.TrimSuffix(strings.TrimPrefix(ref, "refs/")+" in "+s.base.Path, " in "))
	return err
}

// landCommits gives the user's repository a step's commits and index, and signs the commits if the user's git would.
func (c *Clone) landCommits(s *step, outcome *Outcome) error {
	if s.head == s.host.Head {
		return nil
	}
	staged, err := c.work.Changes(s.host.Index, s.index)
	if err != nil {
		return err
	}
	known := slices.Concat(s.host.Commits(), s.base.Commits())
	if err := c.export(s.repository.Checkout, append(newBlobs(staged), s.head), slices.Clone(known)); err != nil {
		return err
	}
	commits, err := c.work.log(s.head, s.host.Commits())
	if err != nil {
		return err
	}
	// A submodule's commits keep their ids, since the commits above them name those.
	if len(commits) == 0 || s.base.Path != "" || !s.repository.isOn("commit.gpgsign") {
		return nil
	}
	signed := map[string]string{}
	for _, commit := range commits {
		if signed[commit.ID], err = sign(s.repository, commit, translate(signed, commit.Parents...)); err != nil {
			return fmt.Errorf("a commit could not be signed: %w", err)
		}
	}
	s.head, s.tip, outcome.Signed = translate(signed, s.head)[0], translate(signed, s.tip)[0], true
	objects, err := c.hostObjects()
	if err != nil {
		return err
	}
	return c.importObjects(s.repository.writingTo(objects), []string{s.head}, s.host)
}

func newBlobs(changes []git.Change) (ids []string) {
	for _, change := range changes {
		if change.New.IsFile() {
			ids = append(ids, change.New.ID)
		}
	}
	return ids
}

// sign makes a commit again with the user as its committer, as `git rebase --gpg-sign` would.
func sign(r *repository, commit git.Commit, parents []string) (string, error) {
	args := []string{"commit-tree", "--gpg-sign", commit.Tree}
	for _, parent := range parents {
		args = append(args, "-p", parent)
	}
	name, rest, _ := strings.Cut(commit.Author, " <")
	email, date, _ := strings.Cut(rest, "> ")
	g := r.With("GIT_AUTHOR_NAME="+cmp.Or(name, "unknown"), "GIT_AUTHOR_EMAIL="+email, "GIT_AUTHOR_DATE=@"+date)
	id, err := g.Pipe(commit.Message, args...)
	return strings.TrimSpace(id), err
}

// stageFiles checks a step's new files out into a directory, through the user's filters. The working tree is still the user's own.
func (c *Clone) stageFiles(s *step, dir string) error {
	files := git.Entries{}
	for _, change := range s.writes {
		if change.New.IsFile() {
			files[change.Path] = change.New
		}
	}
	if len(files) == 0 {
		return nil
	}
	objects, err := c.hostObjects()
	if err != nil {
		return err
	}
	checkout := s.repository.writingTo(objects)
	if err := c.export(checkout, newBlobs(s.writes), nil); err != nil {
		return err
	}
	g, err := checkout.EmptyIndex(filepath.Join(c.scratch, "index"))
	if err != nil {
		return err
	}
	if err := g.SetIndex(files, s.work); err != nil {
		return err
	}
	if err := g.Run("checkout-index", "--all", "--prefix="+dir+"/"); err != nil {
		return err
	}
	for name := range files {
		if !(git.Checkout{Top: dir}).HasFile(name) {
			return fmt.Errorf("git would not write %q here", path.Join(s.base.Path, name))
		}
	}
	return nil
}

// stageIndex writes a step's new index beside the user's, and returns the sum of the one that it is to replace.
func (c *Clone) stageIndex(s *step, at string) (replaces string, _ error) {
	r := s.repository
	objects, err := c.hostObjects()
	if err != nil {
		return "", err
	}
	replaces = sumOf(filepath.Join(r.GitDir, "index"))
	checkout := r.writingTo(objects)
	probe, err := checkout.CopyIndex(filepath.Join(c.scratch, "index"))
	if err != nil {
		return "", err
	}
	if staged, _, err := checkout.IndexTree(probe, s.host.Head); err != nil {
		return "", err
	} else if staged != c.surveyed.staged[r.path] {
		return "", staging.ChangedError{Path: filepath.Join(r.GitDir, "index")}
	}
	changes, err := c.work.Changes(s.host.Index, s.index)
	if err != nil {
		return "", err
	}
	entries := git.Entries{}
	for _, change := range changes {
		entries[change.Path] = change.New
	}
	g, err := r.CopyIndex(at)
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(at); errors.Is(err, os.ErrNotExist) {
		if err := g.Run("read-tree", "--empty"); err != nil {
			return "", err
		}
	}
	if err := g.SetIndex(entries, s.index); err != nil {
		return "", err
	}
	return replaces, keepSparse(g, s, changes)
}

// keepSparse marks again the changed entries that a sparse checkout leaves out, or git would take them for deleted.
func keepSparse(g git.Git, s *step, staged []git.Change) error {
	written := map[string]bool{}
	for _, change := range s.changes {
		written[change.Path] = true
	}
	var absent []string
	for _, change := range staged {
		if change.Old.IsFile() && change.New.IsFile() && !written[change.Path] && !s.repository.HasFile(change.Path) {
			absent = append(absent, change.Path)
		}
	}
	if len(absent) == 0 || !s.repository.isOn("core.sparsecheckout") {
		return nil
	}
	_, err := g.Pipe(git.Join(absent), "update-index", "-z", "--skip-worktree", "--stdin")
	return err
}
