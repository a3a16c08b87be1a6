package clones

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"quoll/internal/git"
	wire "quoll/schemas/clone"
)

// The server's files in a clone's directory.
const (
	// intentName holds an Update from when all of it has arrived until all of it is on the disk.
	intentName = "update"
	tokenName  = "token"
)

func (c *clone) update(u wire.Update, s *streams) error {
	first := !exists(filepath.Join(c.dir, filledName))
	if first {
		u.Mode = wire.Mode_rebuild
	}
	var gitDirs []string
	for i := range u.Steps {
		gitDir, err := c.prepare(&u.Steps[i], u.Mode, s)
		if err != nil {
			return err
		}
		gitDirs = append(gitDirs, gitDir)
	}
	if err := receiveFiles(s, gitDirs); err != nil {
		return err
	}
	if u.Mode == wire.Mode_merge {
		if err := c.checkCurrent(u.Steps); err != nil {
			return err
		}
	}
	intent, err := wire.UpdateCodec.Marshal(u)
	if err != nil {
		return err
	}
	if err := c.writeFlushed(intentName, intent); err != nil {
		return err
	}
	if err := c.makeUpdate(u); err != nil {
		return err
	}
	if !first {
		return c.settle(u)
	}
	// Commands start before a new clone is on the disk. If the power is cut first, it is checked out again.
	c.settling.Go(func() {
		if err := c.settle(u); err != nil {
			log.Print("flushing a new clone: ", err)
		}
	})
	return nil
}

// resumeUpdate makes the update that is intended, if there is one. Each of its steps can be made twice.
func (c *clone) resumeUpdate() error {
	c.settling.Wait()
	intent, err := os.ReadFile(filepath.Join(c.dir, intentName))
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	u, err := wire.UpdateCodec.Unmarshal(intent)
	if err != nil {
		return err
	}
	if err := c.makeUpdate(u); err != nil {
		return err
	}
	return c.settle(u)
}

// settle notes that an update is whole, once it is on the disk.
func (c *clone) settle(u wire.Update) error {
	if err := c.writeFlushed(tokenName, []byte(u.Token)); err != nil {
		return err
	}
	if err := os.Remove(filepath.Join(c.dir, intentName)); err != nil {
		return err
	}
	return c.flush()
}

// writeFlushed replaces one of the server's files, after all that was written before it is on the disk.
func (c *clone) writeFlushed(name string, data []byte) error {
	path := filepath.Join(c.dir, name)
	if err := os.WriteFile(path+".new", data, 0o644); err != nil {
		return err
	}
	if err := c.flush(); err != nil {
		return err
	}
	if err := os.Rename(path+".new", path); err != nil {
		return err
	}
	return c.flush()
}

// prepare returns a step's git directory, which it makes if the step is to start anew.
func (c *clone) prepare(step *wire.Step, mode wire.Mode, s *streams) (string, error) {
	dir := c.dirOf(step.To.Path)
	if mode == wire.Mode_repair && step.To.Path != "" && exists(filepath.Join(dir, ".git/HEAD")) {
		step.From = step.To // A submodule may have outlived the clone's own git directory.
	} else if mode == wire.Mode_repair || mode == wire.Mode_rebuild {
		step.From = wire.Repository{}
	}
	if step.From.Work != "" {
		checkout, err := git.Open(gitAt(dir), dir)
		return checkout.CommonDir, err
	}
	if entries, _ := os.ReadDir(dir); mode == wire.Mode_merge && len(entries) > 0 { // An empty or absent one is as it should be.
		return "", fmt.Errorf("the VM has files of its own where the submodule %s belongs", step.To.Path)
	}
	// What is left of a git directory may hold work, so it is kept. A rename cannot cross two mounts of one disk.
	if old := filepath.Join(c.dir, "files", step.To.Path, ".git"); exists(old) {
		aside := filepath.Join(c.dir, "replaced-"+strconv.FormatInt(time.Now().UnixNano(), 10))
		if err := os.Rename(old, aside); err != nil {
			return "", err
		}
		s.note(fmt.Sprintf("what was in %s/.git is kept in the VM, as %s", dir, aside))
	}
	return filepath.Join(dir, ".git"), create(dir, *step, s)
}

// receiveFiles puts packs and Git LFS objects in place, each once it is whole.
func receiveFiles(stream io.Reader, gitDirs []string) error {
	archive := tar.NewReader(stream)
	buffer := make([]byte, 256<<10)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		number, name, _ := strings.Cut(header.Name, "/")
		step, err := strconv.Atoi(number)
		if err != nil {
			return err
		}
		path := filepath.Join(gitDirs[step], name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		file, err := os.CreateTemp(filepath.Dir(path), "tmp_")
		if err != nil {
			return err
		}
		_, err = io.CopyBuffer(struct{ io.Writer }{file}, archive, buffer) // The wrapper makes it use the buffer.
		err = errors.Join(err, file.Chmod(0o444), file.Close(), os.Chtimes(file.Name(), header.ModTime, header.ModTime))
		if err != nil {
			return errors.Join(err, os.Remove(file.Name()))
		}
		if err := os.Rename(file.Name(), path); err != nil {
			return err
		}
	}
}

// checkCurrent fails if a merge would overwrite anything that the host has not seen.
func (c *clone) checkCurrent(steps []wire.Step) error {
	c.drain()
	for _, step := range steps {
		if step.From.Work == "" {
			continue
		}
		t, err := c.track(step.From.Path, "", false)
		if err != nil {
			return err
		}
		from := git.StateOf(step.From)
		maps.DeleteFunc(from.Refs, func(name, _ string) bool { return strings.HasPrefix(name, remotesPrefix) })
		same := t.state.Branch == from.Branch && t.state.Head == from.Head && t.state.Index == from.Index && t.state.Work == from.Work
		if !same || !maps.Equal(t.state.Refs, from.Refs) || exists(filepath.Join(t.GitDir, "index.lock")) {
			return errStale
		}
		changes, err := t.Changes(from.Work, step.To.Work)
		if err != nil {
			return err
		}
		for _, change := range changes {
			if change.Old == (git.Entry{}) && change.New.IsFile() && t.HasFile(change.Path) {
				return fmt.Errorf("your %s would replace a file that git ignores in the VM", filepath.Join(from.Path, change.Path))
			}
		}
	}
	return nil
}

func (c *clone) makeUpdate(u wire.Update) error {
	for _, step := range u.Steps {
		dir := c.dirOf(step.To.Path)
		checkout, err := git.Open(gitAt(dir), dir)
		if err != nil {
			return err
		}
		if err := makeStep(checkout, step, u.Mode); err != nil {
			return fmt.Errorf("updating %s: %w", dir, err)
		}
	}
	_ = os.MkdirAll(filepath.Join(c.path, u.Workdir), 0o755) // If a file is there now, the command that needs it says so.
	return os.WriteFile(filepath.Join(c.dir, filledName), nil, 0o644)
}

func makeStep(c git.Checkout, step wire.Step, mode wire.Mode) error {
	from, to := git.StateOf(step.From), git.StateOf(step.To)
	if mode == wire.Mode_repair && from.Work != "" {
		return nil
	}
	if mode == wire.Mode_force {
		for _, name := range append([]string{"index.lock", "HEAD.lock", "MERGE_MSG"}, git.Unfinished...) {
			if err := os.RemoveAll(filepath.Join(c.GitDir, name)); err != nil {
				return err
			}
		}
	}
	if err := configure(c, step.Setup); err != nil {
		return err
	}
	if err := checkOut(c, from, to, mode); err != nil {
		return err
	}
	if mode == wire.Mode_force && c.HasFile(".gitmodules") {
		// A snapshot does not say that the empty directory of a submodule has been removed.
		entries, err := c.List(to.Index)
		if err != nil {
			return err
		}
		c.MakeSubmoduleDirs(entries)
	}
	if err := setRefs(c, from, to); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(c.GitDir, markerName), []byte(step.Setup.Sparse), 0o644)
}

// checkOut writes the files in which two states differ, and then the index.
func checkOut(c git.Checkout, from, to git.State, mode wire.Mode) error {
	index := filepath.Join(c.GitDir, "quoll-index")
	g, err := c.CopyIndex(index)
	if err != nil {
		return err
	}
	var commands [][]string
	switch {
	case mode == wire.Mode_repair:
		commands = [][]string{{"read-tree", to.Index}}
	case from.Work == "":
		commands = [][]string{{"read-tree", "--reset", "-u", to.Work}}
	default:
		commands = [][]string{{"read-tree", "--reset", from.Work}, {"read-tree", "--reset", "-u", from.Work, to.Work}}
	}
	if mode != wire.Mode_repair && to.Index != to.Work {
		commands = append(commands, []string{"read-tree", "--reset", to.Index})
	}
	for _, args := range commands {
		if err := g.Run(args...); err != nil {
			return err
		}
	}
	if mode == wire.Mode_repair && exists(filepath.Join(c.GitDir, "info/sparse-checkout")) {
		// Or the files that are left out would look deleted.
		if err := g.Run("sparse-checkout", "reapply"); err != nil {
			return err
		}
	}
	return os.Rename(index, filepath.Join(c.GitDir, "index"))
}

// remotesPrefix starts the refs that the host sends and is never told of.
const remotesPrefix = "refs/remotes/"

// refScripts returns the commands that take the remote-tracking refs, or else the others, from one state to another.
func refScripts(from, to git.State, remotes bool) (deletions, updates string) {
	if from.Work == "" {
		return "", "" // A new repository has its refs already.
	}
	var deleted, updated strings.Builder
	for name := range from.Refs {
		if to.Refs[name] == "" && strings.HasPrefix(name, remotesPrefix) == remotes {
			fmt.Fprintf(&deleted, "delete %s\n", name)
		}
	}
	for name, id := range to.Refs {
		if from.Refs[name] != id && strings.HasPrefix(name, remotesPrefix) == remotes {
			fmt.Fprintf(&updated, "update %s %s\n", name, id)
		}
	}
	return deleted.String(), updated.String()
}

// updateRefs runs each script by itself, since one transaction cannot replace a ref with a directory of refs.
func updateRefs(c git.Checkout, scripts ...string) error {
	for _, script := range scripts {
		if script == "" {
			continue
		}
		if _, err := c.Pipe(script, "update-ref", "-m", "quoll", "--stdin"); err != nil {
			return err
		}
	}
	return nil
}

func setRefs(c git.Checkout, from, to git.State) error {
	deletions, updates := refScripts(from, to, true)
	_ = updateRefs(c, deletions, updates) // What the agent has fetched may be in the way, and is newer.

	deletions, updates = refScripts(from, to, false)
	restash := !slices.Equal(from.Stashes, to.Stashes)
	if restash {
		deletions += "delete refs/stash\n"
	}
	if err := updateRefs(c, deletions, updates); err != nil {
		return err
	}
	for i := len(to.Stashes) - 1; restash && i >= 0; i-- {
		if err := c.Run("update-ref", "--create-reflog", "-m", "restored by Quoll", "refs/stash", to.Stashes[i]); err != nil {
			return err
		}
	}
	if to.Branch == "" {
		return c.Run("update-ref", "-m", "quoll", "--no-deref", "HEAD", to.Head)
	}
	return c.Run("symbolic-ref", "HEAD", to.Branch)
}
