package publish

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"quoll/cli/internal/clone/internal/checkpoint"
	"quoll/cli/internal/clone/internal/hostrepo"
	"quoll/cli/internal/clone/internal/workspace"
	"quoll/cli/internal/store/atomicfile"
	"quoll/cli/internal/store/sparse"
	"quoll/internal/git"
)

// unpackLimit is the size above which a pack stays a pack in the user's repository, and is not unpacked.
const unpackLimit = 1 << 20

// Export gives a repository the objects that ids reach, but for the history of those in known that it has.
// The jailed git writes each object anew, so none is as a guest laid it out.
func Export(s *checkpoint.Store, to git.Checkout, ids, known []string) error {
	ids = slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return id == "" })
	present, err := to.Existing(slices.Concat(ids, known))
	if err != nil {
		return err
	}
	slices.Sort(present)
	isMissing := func(id string) bool {
		_, found := slices.BinarySearch(present, id)
		return !found
	}
	if !slices.ContainsFunc(ids, isMissing) && isConnected(to, ids, s.Record.Partial) {
		return nil
	}
	known = slices.DeleteFunc(slices.Clone(known), isMissing)
	files, err := s.Pack(ids, known, "--window=0", "--no-reuse-object")
	if err != nil || len(files) == 0 {
		return err
	}
	pack, err := os.Open(files[0])
	if err != nil {
		return err
	}
	defer pack.Close()
	//guard:fsck-rules-on-export []string{"unpack-objects", "-q"}
	args := []string{"unpack-objects", "-q", "--strict"}
	if sparse.Used(files[0]) > unpackLimit || s.Record.Partial {
		args = []string{"index-pack", "--stdin", "--fsck-objects"}
	}
	flushing := to.With("GIT_CONFIG_PARAMETERS='core.fsync=loose-object' 'core.fsyncmethod=batch'")
	return flushing(git.Command{Args: args, Stdin: pack})
}

// isConnected reports whether a repository has all that ids reach. An interrupted export may have left only a part.
func isConnected(in git.Checkout, ids []string, partial bool) bool {
	if len(ids) == 0 {
		return true
	}
	args := []string{"rev-list", "--quiet", "--objects", "--stdin", "--not", "--all"}
	if partial {
		args = append(args, "--missing=allow-promisor")
	}
	_, err := in.Pipe(git.Revisions(ids, nil), args...)
	return err == nil
}

// ExportLFS gives the user's repository the Git LFS objects that the guest has made.
func ExportLFS(s *checkpoint.Store, repo *hostrepo.Repository, state git.State) error {
	for oid, blob := range state.LFS {
		if blob == "" || repo.HasLFSObject(oid) {
			continue
		}
		w, err := s.Workspace()
		if err != nil {
			return err
		}
		if err := exportLFSObject(w, blob, oid, repo.LFSPath(oid)); err != nil {
			return err
		}
	}
	return nil
}

// exportLFSObject writes a blob to target, but only if oid is the SHA-256 of its contents.
func exportLFSObject(w *workspace.Workspace, blob, oid, target string) error {
	if err := os.MkdirAll(filepath.Dir(target), 0o777); err != nil {
		return err
	}
	file, err := os.OpenFile(target+".quoll", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	sum := sha256.New()
	err = w.CopyBlob(io.MultiWriter(file, sum), blob)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	if hex.EncodeToString(sum.Sum(nil)) != oid {
		return fmt.Errorf("its Git LFS object %s has other contents than its name says", oid)
	}
	return atomicfile.Commit(file.Name(), target)
}
