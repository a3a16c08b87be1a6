package guest

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"quoll/cli/internal/clone/internal/checkpoint"
	"quoll/internal/git"
	"quoll/internal/ipc/agentwire"
	"quoll/internal/readfile"
	wire "quoll/schemas/clone"
)

// Deliver has the guest take a checkpoint, and then makes that the latest. The checkpoint is recorded as pending
// first, so that if Deliver is interrupted, the guest's next answer tells whether it counts.
func Deliver(s *checkpoint.Store, next checkpoint.Checkpoint, mode wire.Mode, reason string) error {
	entry, err := s.Write(next, reason)
	if err != nil {
		return err
	}
	token := rand.Text()
	s.Record.Pending = &checkpoint.Pending{Token: token, Entry: entry}
	if err := s.Save(); err != nil {
		return err
	}
	if err := send(s, next, mode, token); err != nil {
		return err
	}
	s.Record.Pending = nil
	return s.Commit(entry)
}

// Repair gives a guest that lacks the clone's .git the latest checkpoint.
func Repair(s *checkpoint.Store) error { return send(s, s.Latest, wire.Mode_repair, "") }

// archiveFile is a file that goes with an update. It has a name in the archive, and a source on the host.
type archiveFile struct{ name, source string }

// send brings the guest from the latest checkpoint to the next.
func send(s *checkpoint.Store, next checkpoint.Checkpoint, mode wire.Mode, token string) error {
	vm, _, err := FindVM(s)
	if err != nil {
		return err
	}
	steps, files, err := planUpdate(s, next, mode)
	if err != nil {
		return err
	}
	request := wire.Request{
		Which:  wire.RequestMsg_Which_update,
		Folder: s.Record.Share.Guest,
		Update: &wire.Update{Token: token, Mode: mode, Workdir: s.Record.Workdir, Steps: steps},
	}
	ctx, cancel := context.WithTimeout(s.Context(), requestTimeout)
	defer cancel()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() {
		if err := writeArchive(writer, files); err != nil {
			fail(err)
		}
		_ = writer.Close() // Closing a pipe cannot fail.
	}()
	return call(ctx, vm, request, reader, io.Discard)
}

// planUpdate returns a step for each repository, and the files that the steps need. In the archive, the files for
// the git directory of step N are under N/.
func planUpdate(s *checkpoint.Store, next checkpoint.Checkpoint, mode wire.Mode) ([]wire.Step, []archiveFile, error) {
	var steps []wire.Step
	var files []archiveFile
	for _, base := range next.Base {
		to, exists := next.States.At(base.Path)
		if !exists {
			continue
		}
		to = to.WithRemotesOf(base)
		// In the other modes the guest starts from nothing.
		var from git.State
		if mode == wire.Mode_merge || mode == wire.Mode_force {
			from, _ = s.Latest.States.At(base.Path)
		}
		if from.Work != "" {
			oldBase, _ := s.Latest.Base.At(base.Path)
			from = from.WithRemotesOf(oldBase)
		}
		packs, err := packFiles(s, from, to, base)
		if err != nil {
			return nil, nil, err
		}
		largeFiles, err := lfsFiles(s, from, to, base)
		if err != nil {
			return nil, nil, err
		}
		for _, file := range slices.Concat(packs, largeFiles) {
			file.name = path.Join(strconv.Itoa(len(steps)), file.name)
			files = append(files, file)
		}
		setup := wire.Setup(next.Setups[base.Path])
		steps = append(steps, wire.Step{From: from.Message(), To: to.Message(), Base: base.Work, Setup: setup})
	}
	return steps, files, nil
}

// packFiles returns the pack that a guest needs to get from one state to another.
func packFiles(s *checkpoint.Store, from, to, base git.State) ([]archiveFile, error) {
	wanted := append(to.Commits(), to.Index, to.Work, base.Work)
	known := append(from.Commits(), from.Index, from.Work)
	sources, err := s.Pack(wanted, known, "--window=0")
	if err != nil {
		return nil, err
	}
	var files []archiveFile
	for _, source := range sources {
		name := "objects/pack/" + filepath.Base(source)
		if stem, isPack := strings.CutSuffix(name, ".pack"); isPack && s.Record.Partial {
			// This empty file tells git that the pack may refer to objects that are missing.
			files = append(files, archiveFile{name: stem + ".promisor", source: os.DevNull})
		}
		files = append(files, archiveFile{name: name, source: source})
	}
	return files, nil
}

// lfsFiles returns the Git LFS objects that a guest needs to get from one state to another.
func lfsFiles(s *checkpoint.Store, from, to, base git.State) ([]archiveFile, error) {
	missing := maps.Clone(to.LFS)
	for oid := range from.LFS {
		delete(missing, oid)
	}
	if len(missing) == 0 {
		return nil, nil
	}
	repo, err := s.OpenRepository(to.Path)
	if err != nil {
		return nil, err
	}
	var files []archiveFile
	for oid, blob := range missing {
		if blob != "" {
			source, err := blobToFile(s, blob)
			if err != nil {
				return nil, err
			}
			files = append(files, archiveFile{name: git.LFSPath(oid), source: source})
			continue
		}
		// A guest gets none of the user's objects just by naming it.
		if _, wentIn := base.LFS[oid]; wentIn && repo.HasLFSObject(oid) {
			files = append(files, archiveFile{name: git.LFSPath(oid), source: repo.LFSPath(oid)})
		}
	}
	return files, nil
}

// blobToFile writes a blob to a scratch file, and returns its path.
func blobToFile(s *checkpoint.Store, blob string) (string, error) {
	w, err := s.Workspace()
	if err != nil {
		return "", err
	}
	file, err := s.ScratchFile("lfs-")
	if err != nil {
		return "", err
	}
	err = w.CopyBlob(file, blob)
	return file.Name(), errors.Join(err, file.Close())
}

func writeArchive(out io.Writer, files []archiveFile) error {
	buffered := bufio.NewWriterSize(out, agentwire.MaxChunk)
	archive := tar.NewWriter(buffered)
	for _, file := range files {
		if err := file.addTo(archive); err != nil {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

// addTo gives the file the time zero, by which the guest tells the host's Git LFS objects from its own.
func (f archiveFile) addTo(archive *tar.Writer) error {
	source, err := readfile.OpenRegular(f.source)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: f.name, Size: info.Size(), ModTime: time.Unix(0, 0)}); err != nil {
		return err
	}
	_, err = io.Copy(archive, source)
	return err
}
