package clone

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/config"
	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/patch"
	"quoll/cli/internal/report"
	"quoll/internal/git"
	"quoll/internal/ipc/jobwire"
	"quoll/internal/ipc/link"
	"quoll/internal/policy/paths"
	"quoll/schemas/job"
)

// A View is one checkpoint's work, as the user is shown it and as it would be applied.
type View struct {
	// Number is the checkpoint's. Look changes whenever its work does.
	Number int
	Look   string

	Commits []Commit
	// Files are the changes to the working tree. Those that the host's tools may run come first.
	Files []File
	// Committed are the changes that the commits hold and Files do not show.
	Committed []File
	Conflicts []Conflict

	only  Selection
	named []File
	plan  *plan
}

// A Commit is one of the agent's.
type Commit struct{ ID, Subject, Submodule string }

// A File is one change. Its paths are from the clone's top.
type File struct {
	git.Change
	patch.Count
	RunByHost bool
	Conflict  string
	// Patch is empty unless patches were asked for.
	Patch string
}

// version identifies what a protected file becomes.
func (f File) version() string { return strconv.Quote(f.Path + " " + f.New.Mode + " " + f.New.ID) }

// Patches says how much of each file a view is to have.
type Patches int

// With TextPatches, a binary file is only said to differ.
const (
	NoPatches Patches = iota
	TextPatches
	ExactPatches
)

// A comparison is two trees of one repository.
type comparison struct{ under, from, to string }

// View describes a checkpoint, or with 0 the latest. prefix starts each path in its patches.
func (c *Clone) View(number int, only Selection, patches Patches, prefix string) (*View, error) {
	_, gone := os.Stat(c.record.Share.Host + "/.git")
	if gone == nil {
		if _, err := c.surveyForMerge(); err != nil {
			return nil, err
		}
	}
	v := &View{Number: cmp.Or(number, c.record.last().Number), only: only}
	shown, err := c.load(v.Number)
	if err != nil || !shown.Base.Equal(c.latest.Base) {
		return nil, errors.Join(err, fmt.Errorf("nothing was applied, since the clone of %s has moved on meanwhile\nhint: look again with `quoll diff %[1]s`", c.Name))
	}
	v.plan = &plan{conflicts: []Conflict{{".", "the repository is no longer in " + c.record.Share.Host}}}
	if gone == nil {
		if v.plan, err = c.plan(shown.States, only); err != nil {
			return nil, err
		}
	}
	v.Conflicts, v.Look = v.plan.conflicts, c.lookOf(shown.States)
	w, err := c.workspace()
	if err != nil {
		return nil, err
	}
	for _, base := range c.latest.Base {
		agent, exists := shown.States.At(base.Path)
		if !exists || agent.Head == base.Head && agent.Work == base.Work {
			continue
		}
		if err := c.viewRepository(v, base, agent, patches, prefix); err != nil {
			return nil, err
		}
		if only != nil {
			continue
		}
		commits, err := w.log(agent.Head, []string{base.Head})
		if err != nil {
			return nil, err
		}
		for _, commit := range commits {
			subject, _, _ := strings.Cut(commit.Message, "\n")
			v.Commits = append(v.Commits, Commit{commit.ID, subject, base.Path})
		}
	}
	slices.SortStableFunc(v.Files, func(a, b File) int {
		if a.RunByHost == b.RunByHost {
			return 0
		} else if a.RunByHost {
			return -1
		}
		return 1
	})
	return v, nil
}

func (c *Clone) lookOf(states git.States) string {
	sum := sha256.New()
	for _, state := range states {
		if state.Kind == "" {
			fmt.Fprintln(sum, state.Path, state.Head, state.Work)
		}
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

func (c *Clone) viewRepository(v *View, base, whole git.State, patches Patches, prefix string) error {
	agent, err := c.narrow(base, whole, v.only)
	if err != nil {
		return err
	}
	working := comparison{base.Path, base.Work, agent.Work}
	var s *step
	if i := slices.IndexFunc(v.plan.steps, func(s *step) bool { return s.base.Path == base.Path }); i >= 0 && len(v.Conflicts) == 0 {
		s = v.plan.steps[i]
		if working, err = c.work.fit(working, s); err != nil {
			return err
		}
	}
	changes, err := c.work.Changes(working.from, working.to)
	if err != nil {
		return err
	}
	committed, err := c.work.committedOnly(base, whole, s, v.only)
	if err != nil {
		return err
	}
	behind, err := c.work.Changes(committed.from, committed.to)
	if err != nil {
		return err
	}
	protected, err := c.judge(whole, slices.Concat(changes, behind))
	if err != nil {
		return err
	}

	// A protected file is never shown as a rename, which would show none of it.
	middle, err := c.work.take(working.from, working.to, func(change git.Change) bool { return protected[change.Path] })
	if err != nil {
		return err
	}
	for _, part := range []comparison{{base.Path, working.from, middle}, {base.Path, middle, working.to}} {
		files, err := c.work.describe(part, part.from == middle, patches, prefix, protected)
		if err != nil {
			return err
		}
		v.Files = append(v.Files, files...)
	}
	conflicts := map[string]string{}
	for _, conflict := range v.Conflicts {
		conflicts[conflict.Path] = conflict.Reason
	}
	for i, file := range v.Files {
		v.Files[i].Conflict = cmp.Or(conflicts[file.Path], conflicts[file.OldPath])
	}

	// An ordinary file that the agent has edited since its commit is shown once, as it is now.
	inWorkingTree := map[string]bool{}
	for _, change := range changes {
		inWorkingTree[change.Path] = true
	}
	committed.to, err = c.work.take(committed.from, committed.to, func(change git.Change) bool { return protected[change.Path] || !inWorkingTree[change.Path] })
	if err != nil {
		return err
	}
	files, err := c.work.describe(committed, false, min(patches, TextPatches), prefix, protected)
	if v.only == nil {
		v.Committed = append(v.Committed, files...)
	} else {
		v.named = append(v.named, slices.DeleteFunc(files, func(f File) bool { return !slices.Contains(v.only, f.Path) })...)
	}
	return err
}

// fit makes a comparison with the base have just the paths that a step writes.
// The user may have made one of the agent's changes too, or have renamed a file that the agent has edited.
func (w *workspace) fit(c comparison, s *step) (_ comparison, err error) {
	changes, err := w.Changes(c.from, c.to)
	if err != nil {
		return c, err
	}
	written := map[string]git.Change{}
	for _, change := range s.writes {
		written[change.Path] = change
	}
	for _, change := range s.changes {
		if change.Old.Mode == git.ModeSubmodule || change.New.Mode == git.ModeSubmodule {
			written[change.Path] = change
		}
	}
	from, to := git.Entries{}, git.Entries{}
	for _, change := range changes {
		if _, writes := written[change.Path]; !writes {
			to[change.Path] = change.Old
		}
		delete(written, change.Path)
	}
	for name, change := range written {
		from[name], to[name] = change.Old, change.New
	}
	if c.from, err = w.Edit(c.from, from); err != nil {
		return c, err
	}
	c.to, err = w.Edit(c.to, to)
	return c, err
}

// committedOnly compares the user's head with the versions that the commits bring and the agent's working tree does not have.
func (w *workspace) committedOnly(base, agent git.State, s *step, only Selection) (comparison, error) {
	before, after := base.Head, agent.Head
	if s != nil && only == nil {
		before, after = s.host.Head, s.head
	}
	if before == after {
		return comparison{}, nil
	}
	from, fromErr := w.treeOf(before)
	to, toErr := w.treeOf(after)
	baseHead, baseErr := w.treeOf(base.Head)
	agentHead, agentErr := w.treeOf(agent.Head)
	if err := errors.Join(fromErr, toErr, baseErr, agentErr); err != nil {
		return comparison{}, err
	}
	committed, committedErr := w.Changes(baseHead, agentHead)
	uncommitted, uncommittedErr := w.Changes(agentHead, agent.Work)
	if err := errors.Join(committedErr, uncommittedErr); err != nil {
		return comparison{}, err
	}
	asInWorkingTree := map[string]bool{}
	for _, change := range committed {
		asInWorkingTree[change.Path] = true
	}
	for _, change := range uncommitted {
		delete(asInWorkingTree, change.Path)
	}
	to, err := w.take(from, to, func(change git.Change) bool { return !asInWorkingTree[change.Path] })
	return comparison{base.Path, from, to}, err
}

// describe returns the files of a comparison, with git's counts and patches.
func (w *workspace) describe(c comparison, renames bool, patches Patches, prefix string, protected map[string]bool) (files []File, _ error) {
	if c.from == c.to {
		return nil, nil
	}
	diff := func(options ...string) (string, error) {
		detection := "--no-renames"
		if renames {
			detection = "--find-renames"
		}
		return w.Pipe("", slices.Concat([]string{"diff-tree", "-r", detection}, options, []string{c.from, c.to})...)
	}
	raw, err := diff("-z")
	if err != nil {
		return nil, err
	}
	changes, err := git.ParseChanges(raw)
	if err != nil {
		return nil, err
	}
	numstat, err := diff("-z", "--numstat")
	if err != nil {
		return nil, err
	}
	var sections []string
	if patches != NoPatches {
		under := path.Join(prefix, c.under)
		options := []string{"--patch", "--src-prefix=" + path.Join("a", under) + "/", "--dst-prefix=" + path.Join("b", under) + "/"}
		if patches == ExactPatches {
			options = append(options, "--binary")
		}
		text, err := diff(options...)
		if err != nil {
			return nil, err
		}
		sections = patch.Split(text)
	}
	counts := git.Split(numstat)
	for _, change := range changes {
		file := File{Change: change, RunByHost: protected[change.Path]}
		// Git gives a rename two more records, and a change of type two patches.
		records, parts := 1, 1
		if change.OldPath != "" {
			records, file.OldPath = 3, path.Join(c.under, change.OldPath)
		} else if change.Old.Mode != "" && change.New.Mode != "" && change.Old.Mode[:3] != change.New.Mode[:3] {
			parts = 2
		}
		if len(counts) < records || patches != NoPatches && len(sections) < parts {
			return nil, errors.New("git's lists of the changes do not agree")
		}
		_, err := fmt.Sscanf(counts[0], "%d\t%d", &file.Added, &file.Removed)
		file.Binary, file.Path, counts = err != nil, path.Join(c.under, change.Path), counts[records:]
		if patches != NoPatches {
			file.Patch, sections = strings.Join(sections[:parts], ""), sections[parts:]
		}
		if under := path.Join(prefix, c.under); under != "" && change.OldPath != "" {
			file.Patch = patch.Renamed(file.Patch, git.Quote(path.Join(prefix, file.OldPath)), git.Quote(path.Join(prefix, file.Path)))
		}
		files = append(files, file)
	}
	return files, nil
}

// judge asks the one-shot fsd which changes its guard would keep from a writable share. It returns their paths in the repository.
func (c *Clone) judge(agent git.State, changes []git.Change) (map[string]bool, error) {
	if len(changes) == 0 {
		return nil, nil
	}
	top := c.record.Share.Host
	protect := boot.ProtectGlobs(top, hosttool.Projects{top})
	if c.surveyed != nil {
		for _, r := range c.surveyed.repositories {
			protect = append(protect, boot.GlobsIn(top, r.programs)...)
		}
	}
	how := job.Judgement{Count: uint32(len(changes)), Protect: protect, Unprotect: c.record.Unprotect}
	for _, tree := range config.Union(nil, agent.Work, cmp.Or(agent.Head, agent.Work)) {
		names, err := c.work.Fields("ls-tree", "-r", "-t", "-z", "--name-only", tree)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if slices.Contains(paths.RepositorySigns, paths.Fold(path.Base(name))) {
				how.Signs = append(how.Signs, path.Join(agent.Path, name))
			}
		}
	}
	host, err := boot.OpenFolder(top)
	if errors.Is(err, os.ErrNotExist) {
		host, err = os.Open(c.work.path("refs")) // The work can still be shown. This directory is empty.
	}
	if err != nil {
		return nil, err
	}
	defer host.Close()
	protected := map[string]bool{}
	err = c.Worker.Run(c.ctx, host, nil, func(conn *net.UnixConn) error {
		wire := link.NewWire(conn, jobwire.MaxMessage)
		err := job.RequestCodec.Send(wire, job.Request{Which: job.RequestMsg_Which_judge, Judge: &how})
		for i := 0; i < len(changes) && err == nil; i++ {
			change := changes[i]
			err = job.ChangeCodec.Send(wire, job.Change{Path: path.Join(agent.Path, change.Path), Before: kindOf(change.Old), After: kindOf(change.New)})
		}
		for err == nil {
			var change job.Change
			if change, err = job.ChangeCodec.Receive(wire); err == nil {
				name, _ := config.Within(cmp.Or(agent.Path, "."), change.Path)
				protected[name] = true
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
	return protected, err
}

func kindOf(entry git.Entry) job.State {
	switch entry.Mode {
	case "":
		return job.State{}
	case git.ModeLink:
		return job.State{Mode: syscall.S_IFLNK}
	case git.ModeSubmodule:
		return job.State{Mode: syscall.S_IFDIR}
	}
	return job.State{Mode: syscall.S_IFREG}
}

// NoteLooking records that a diff has begun. If it gets no further, it has shown nothing.
func (c *Clone) NoteLooking() error {
	if c.record.Look != "" {
		return nil
	}
	c.record.Look = "nothing"
	return c.save()
}

// NoteLook records which work the user is about to be shown, however much of it they then read.
func (c *Clone) NoteLook(v *View) error {
	c.record.Look = v.Look
	return c.save()
}

// NoteSeen records that a view's patches have all been written.
func (c *Clone) NoteSeen(v *View) error {
	for _, file := range slices.Concat(v.Files, v.Committed) {
		if file.RunByHost && file.Patch != "" && (!file.Binary || file.New == git.Entry{}) {
			c.record.Seen = config.Union(c.record.Seen, file.version())
		}
	}
	return c.save()
}

// CheckLook refuses work that is not what `quoll diff` last showed, if it has shown any.
func (c *Clone) CheckLook(v *View) error {
	if c.record.Look == "" || c.record.Look == v.Look {
		return nil
	}
	return fmt.Errorf("nothing was applied, since the work of %s is not as `quoll diff` showed it\nhint: look again with `quoll diff %[1]s`", c.Name)
}

// Log has a line for each of the last commits.
func (v *View) Log() (lines []string) {
	shown := v.Commits[max(0, len(v.Commits)-maxListed):]
	if earlier := len(v.Commits) - len(shown); earlier > 0 {
		lines = append(lines, report.Count(earlier, "earlier commit"))
	}
	for _, commit := range shown {
		line := fmt.Sprintf("%.7s %.100s", commit.ID, commit.Subject)
		if commit.Submodule != "" {
			line += " (in " + commit.Submodule + ")"
		}
		lines = append(lines, report.Escape(line))
	}
	return lines
}
