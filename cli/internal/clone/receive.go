package clone

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quoll/internal/git"
	"quoll/internal/ipc/clonewire"
	"quoll/internal/ipc/link"
	"quoll/internal/policy/paths"
	wire "quoll/schemas/clone"
	"quoll/schemas/job"
)

// The limits of a clone's work beyond its base, which docs/clones.md lists. The one-shot fsd has those of one pack.
const (
	maxCommits      = 100_000
	maxChangedPaths = 2_000_000
	maxChangedBytes = 32 << 30
	maxPathBytes    = 4096
	maxPathDepth    = 256
)

// receive takes a guest's answer to a checkpoint into the workspace, and returns what it describes once all of it has been checked.
func (c *Clone) receive(answer io.Reader) (wire.Manifest, error) {
	manifest, err := c.unpack(answer)
	if err == nil {
		err = c.check(git.StatesOf(manifest.Repositories))
	}
	if err != nil && c.ctx.Err() == nil {
		return manifest, fmt.Errorf("what the guest sent was refused: %w", err)
	}
	return manifest, cmp.Or(c.ctx.Err(), err)
}

// unpack has the one-shot fsd split the answer and hold it to its limits, and then git index each pack by fsck's rules.
func (c *Clone) unpack(answer io.Reader) (manifest wire.Manifest, _ error) {
	w, err := c.workspace()
	if err != nil {
		return manifest, err
	}
	// The job can make links, so its directory is one that nothing else uses.
	dir, err := os.MkdirTemp(c.scratch, "incoming-")
	if err != nil {
		return manifest, err
	}
	incoming, err := os.Open(dir)
	if err != nil {
		return manifest, err
	}
	defer incoming.Close()
	err = c.Worker.Run(c.ctx, nil, []*os.File{incoming}, func(conn *net.UnixConn) (err error) {
		messages := link.NewWire(conn, clonewire.MaxMessage)
		if err := job.RequestCodec.Send(messages, job.Request{Which: job.RequestMsg_Which_checkpoint}); err != nil {
			return err
		}
		go func() {
			_, _ = io.Copy(conn, answer) // If the job stops reading, it says why.
			_ = conn.CloseWrite()
		}()
		if manifest, err = wire.ManifestCodec.Receive(messages); errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
	if err != nil {
		return manifest, err
	} else if len(manifest.Repositories) == 0 {
		return manifest, errors.New("it has more after its last pack")
	}
	for i, pack := range filesIn(dir, ".pack") {
		name := fmt.Sprint(filepath.Base(dir), "-", i)
		if err := os.Rename(pack, w.path(name+".pack")); err != nil {
			return manifest, err
		}
		if err := w.Run("index-pack", "--fsck-objects", "--threads=1", name+".pack"); err != nil {
			return manifest, err
		}
		for _, suffix := range []string{".pack", ".idx"} {
			if err := os.Rename(w.path(name+suffix), w.path("objects/pack/pack-"+name+suffix)); err != nil {
				return manifest, err
			}
		}
	}
	return manifest, nil
}

// check refuses states that name what is missing or of another type, or whose trees are too large when they are spelled out.
func (c *Clone) check(states git.States) error {
	for _, state := range states {
		base, wentIn := c.latest.Base.At(state.Path)
		if wentIn != (state.Kind == "") || git.FormatOf(state.Work) != c.record.Format {
			return fmt.Errorf("it has a repository at %q that is not the one that went in", state.Path)
		}
		// The one-shot fsd has seen to this, but these become arguments and paths outside any jail.
		if !allIDs(slices.AppendSeq(state.Objects(), maps.Keys(state.LFS))) {
			return errors.New("it has something else in the place of an object's id")
		}
		if before, _ := c.latest.States.At(state.Path); before.Equal(state) {
			continue
		}
		if state.Kind == git.Worktree {
			base = c.latest.Base[0]
		}
		if err := c.checkState(state, base); err != nil {
			return err
		}
	}
	return nil
}

func (c *Clone) checkState(state, base git.State) error {
	w := c.work
	types := map[string]string{state.Index: "tree"}
	expect := func(name, kind string) error {
		if types[name] != "" && types[name] != kind {
			return fmt.Errorf("it names %s as both a %s and a %s", name, types[name], kind)
		}
		types[name] = kind
		return nil
	}
	errs := []error{expect(state.Work, "tree")}
	for _, id := range append([]string{state.Head}, state.Stashes...) {
		if id != "" {
			errs = append(errs, expect(id, "commit"))
		}
	}
	for name, id := range state.Refs {
		if strings.HasPrefix(name, "refs/tags/") {
			id += "^{commit}"
		}
		errs = append(errs, expect(id, "commit"))
	}
	for _, blob := range state.LFS {
		if blob != "" {
			errs = append(errs, expect(blob, "blob"))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}

	// Each new commit is compared with its first parent, and the two snapshots with the base.
	baseTree := cmp.Or(base.Work, git.EmptyTree(w.format))
	pairs := fmt.Sprintf("%s %s\n%s %s\n", baseTree, state.Work, cmp.Or(base.Index, baseTree), state.Index)
	known := base.Commits()
	if tips := slices.DeleteFunc(state.Commits(), func(id string) bool { return slices.Contains(known, id) }); len(tips) > 0 {
		commits, err := w.Pipe(git.Revisions(tips, known), "rev-list", "--parents", fmt.Sprint("--max-count=", maxCommits+1), "--stdin")
		if err != nil {
			return err
		} else if strings.Count(commits, "\n") > maxCommits {
			return fmt.Errorf("it has over %d new commits", maxCommits)
		}
		for line := range strings.Lines(commits) {
			ids := strings.Fields(line)
			pairs += strings.Join(ids[:min(2, len(ids))], " ") + "\n"
		}
	}
	uses, err := w.walkChanges(pairs, expect)
	if err != nil {
		return err
	}
	return c.checkObjects(types, uses)
}

// walkChanges checks each path in which some pairs of trees or commits differ, and returns how often each blob is used.
func (w *workspace) walkChanges(pairs string, expect func(id, kind string) error) (map[string]int64, error) {
	uses, count := map[string]int64{}, 0
	reader, writer := io.Pipe()
	listed := make(chan error, 1)
	go func() {
		args := []string{"diff-tree", "--stdin", "--root", "--no-commit-id", "--no-renames", "-r", "-t", "-z"}
		listed <- w.Git(git.Command{Args: args, Stdin: strings.NewReader(pairs), Stdout: writer})
		_ = writer.Close()
	}()
	err := git.ReadChanges(reader, func(change git.Change) error {
		count++
		names := strings.Split(change.Path, "/")
		switch {
		case count > maxChangedPaths:
			return fmt.Errorf("it changes over %d paths", maxChangedPaths)
		case change.New.Mode == "" || change.New.Mode == git.ModeSubmodule && paths.Fold(names[len(names)-1]) != ".git":
			return nil
		case len(change.Path) > maxPathBytes || len(names) > maxPathDepth:
			return fmt.Errorf("it has a path of over %d bytes or %d levels: %.100q", maxPathBytes, maxPathDepth, change.Path)
		case paths.Fold(names[len(names)-1]) == ".git":
			return fmt.Errorf("it has a path that some file systems take for .git: %.200q", change.Path)
		case change.New.Mode == git.ModeTree:
			return expect(change.New.ID, "tree")
		}
		uses[change.New.ID]++
		return expect(change.New.ID, "blob")
	})
	_ = reader.Close()
	return uses, cmp.Or(err, <-listed)
}

func (c *Clone) checkObjects(types map[string]string, uses map[string]int64) error {
	var names []string
	for name := range types {
		names = append(names, name)
	}
	objects, err := c.work.Describe(names)
	if err != nil {
		return err
	}
	var size int64
	for i, object := range objects {
		// A partial clone can move a file whose contents it has never had.
		if object.Type != types[names[i]] && (object.Type != "" || !c.record.Partial || uses[names[i]] == 0) {
			return fmt.Errorf("it lacks the %s %s", types[names[i]], names[i])
		}
		size += object.Size * uses[names[i]]
		if size > maxChangedBytes {
			return fmt.Errorf("its changed files take over %d GiB", maxChangedBytes>>30)
		}
	}
	return nil
}
