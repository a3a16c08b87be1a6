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
	"strconv"
	"strings"
	"time"

	"quoll/internal/git"
	schema "quoll/schemas/clone"
)

// The server's files in a clone's directory.
const (
	// intentName holds an Update from when all of it has arrived until all of it is on the disk.
	intentName = "update"
	tokenName  = "token"
)

// update receives an Update's files and applies it. Once it has written its intent, it is finished even if the power
// is cut: see resumeUpdate.
func (c *clone) update(u schema.Update, s *streams) error {
	first := !exists(filepath.Join(c.dir, filledName))
	if first {
		u.Mode = schema.Mode_rebuild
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
	if u.Mode == schema.Mode_merge {
		if err := c.checkCurrent(u.Steps); err != nil {
			return err
		}
	}
	intent, err := schema.UpdateCodec.Marshal(u)
	if err != nil {
		return err
	}
	if err := c.writeFlushed(intentName, intent); err != nil {
		return err
	}
	if err := c.applyUpdate(u); err != nil {
		return err
	}
	if !first {
		return c.finishUpdate(u)
	}
	// Commands start before a new clone is on the disk. If the power is cut first, it is checked out again.
	c.flushing.Go(func() {
		if err := c.finishUpdate(u); err != nil {
			log.Print("flushing a new clone: ", err)
		}
	})
	return nil
}

// resumeUpdate finishes an update that was cut off, if there is one. Each of its steps can be applied twice.
func (c *clone) resumeUpdate() error {
	c.flushing.Wait()
	intent, err := os.ReadFile(filepath.Join(c.dir, intentName))
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	u, err := schema.UpdateCodec.Unmarshal(intent)
	if err != nil {
		return err
	}
	if err := c.applyUpdate(u); err != nil {
		return err
	}
	return c.finishUpdate(u)
}

// finishUpdate notes that an update is whole, once it is on the disk.
func (c *clone) finishUpdate(u schema.Update) error {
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
func (c *clone) prepare(step *schema.Step, mode schema.Mode, s *streams) (string, error) {
	dir := c.dirOf(step.To.Path)
	if mode == schema.Mode_repair && step.To.Path != "" && exists(filepath.Join(dir, ".git/HEAD")) {
		step.From = step.To // A submodule may have outlived the clone's own git directory.
	} else if mode == schema.Mode_repair || mode == schema.Mode_rebuild {
		step.From = schema.Repository{}
	}
	if step.From.Work != "" {
		checkout, err := git.Open(gitAt(dir), dir)
		return checkout.CommonDir, err
	}
	entries, _ := os.ReadDir(dir) // It should be empty or absent.
	if mode == schema.Mode_merge && len(entries) > 0 {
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
		}
		if err != nil {
			return err
		}
		number, name, _ := strings.Cut(header.Name, "/")
		step, err := strconv.Atoi(number)
		if err != nil {
			return err
		}
		if err := receiveFile(filepath.Join(gitDirs[step], name), header, archive, buffer); err != nil {
			return err
		}
	}
}

func receiveFile(path string, header *tar.Header, contents io.Reader, buffer []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), "tmp_")
	if err != nil {
		return err
	}
	_, copyErr := io.CopyBuffer(struct{ io.Writer }{file}, contents, buffer) // The wrapper makes it use the buffer.
	modeErr := file.Chmod(0o444)
	closeErr := file.Close()
	timesErr := os.Chtimes(file.Name(), header.ModTime, header.ModTime)
	if err := errors.Join(copyErr, modeErr, closeErr, timesErr); err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return os.Rename(file.Name(), path)
}

// checkCurrent fails if a merge would overwrite anything that the host has not seen.
func (c *clone) checkCurrent(steps []schema.Step) error {
	c.readEvents()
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
		sameRefs := t.state.Branch == from.Branch && t.state.Head == from.Head && maps.Equal(t.state.Refs, from.Refs)
		sameFiles := t.state.Index == from.Index && t.state.Work == from.Work
		if !sameRefs || !sameFiles || exists(filepath.Join(t.GitDir, "index.lock")) {
			return errStale
		}
		changes, err := t.Changes(from.Work, step.To.Work)
		if err != nil {
			return err
		}
		for _, change := range changes {
			if change.Old == (git.Entry{}) && change.New.IsFile() && t.HasFile(change.Path) {
				path := filepath.Join(from.Path, change.Path)
				return fmt.Errorf("your %s would replace a file that git ignores in the VM", path)
			}
		}
	}
	return nil
}

func (c *clone) applyUpdate(u schema.Update) error {
	for _, step := range u.Steps {
		dir := c.dirOf(step.To.Path)
		checkout, err := git.Open(gitAt(dir), dir)
		if err != nil {
			return err
		}
		if err := applyStep(checkout, step, u.Mode); err != nil {
			return fmt.Errorf("updating %s: %w", dir, err)
		}
	}
	// If a file is there now, the command that needs the directory says so.
	_ = os.MkdirAll(filepath.Join(c.path, u.Workdir), 0o755)
	return os.WriteFile(filepath.Join(c.dir, filledName), nil, 0o644)
}
