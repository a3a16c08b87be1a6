// Package incoming takes a checkpoint from a guest into the workspace, and checks it.
//
// It trusts nothing in what the guest sent. The one-shot fsd parses that and holds each pack to its limits, and a
// jailed git indexes the packs by fsck's rules. This package then checks what the trees amount to.
package incoming

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"

	"quoll/cli/internal/clone/internal/checkpoint"
	"quoll/cli/internal/clone/internal/workspace"
	"quoll/internal/git"
	"quoll/internal/ipc/clonewire"
	"quoll/internal/ipc/link"
	wire "quoll/schemas/clone"
	"quoll/schemas/fsdjob"
)

// Receive reads a guest's answer to a request for a checkpoint. It returns the manifest only once all of it has been
// checked. The objects are then in the store's workspace.
func Receive(s *checkpoint.Store, answer io.Reader) (wire.Manifest, error) {
	manifest, err := receive(s, answer)
	if ctxErr := s.Context().Err(); ctxErr != nil {
		return wire.Manifest{}, ctxErr
	}
	if err != nil {
		return wire.Manifest{}, fmt.Errorf("what the guest sent was refused: %w", err)
	}
	return manifest, nil
}

func receive(s *checkpoint.Store, answer io.Reader) (wire.Manifest, error) {
	w, err := s.Workspace()
	if err != nil {
		return wire.Manifest{}, err
	}
	scratch, err := s.Scratch()
	if err != nil {
		return wire.Manifest{}, err
	}
	// The job can make links, so its directory is one that nothing else uses.
	dir, err := os.MkdirTemp(scratch, "incoming-")
	if err != nil {
		return wire.Manifest{}, err
	}
	manifest, err := split(s, answer, dir)
	if err != nil {
		return wire.Manifest{}, err
	}
	for i, pack := range checkpoint.FilesIn(dir, ".pack") {
		if err := indexPack(w, pack, fmt.Sprint(filepath.Base(dir), "-", i)); err != nil {
			return wire.Manifest{}, err
		}
	}
	return manifest, checkStates(s, w, git.StatesOf(manifest.Repositories))
}

// split has the one-shot fsd write the answer's packs to dir, and returns the answer's manifest.
func split(s *checkpoint.Store, answer io.Reader, dir string) (wire.Manifest, error) {
	output, err := os.Open(dir)
	if err != nil {
		return wire.Manifest{}, err
	}
	defer output.Close()
	var manifest wire.Manifest
	err = s.Worker.Run(s.Context(), nil, []*os.File{output}, func(conn *net.UnixConn) error {
		messages := link.NewWire(conn, clonewire.MaxMessage)
		err := fsdjob.RequestCodec.Send(messages, fsdjob.Request{Which: fsdjob.RequestMsg_Which_checkpoint})
		if err != nil {
			return err
		}
		go func() {
			// If the job stops reading, it says why itself.
			_, _ = io.Copy(conn, answer)
			_ = conn.CloseWrite()
		}()
		manifest, err = wire.ManifestCodec.Receive(messages)
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
	if err != nil {
		return wire.Manifest{}, err
	}
	if len(manifest.Repositories) == 0 {
		return wire.Manifest{}, errors.New("it has more after its last pack")
	}
	return manifest, nil
}

// indexPack moves a pack into the workspace under a new name. Git sees its objects only once they have passed fsck.
func indexPack(w *workspace.Workspace, pack, name string) error {
	if err := os.Rename(pack, w.Path(name+".pack")); err != nil {
		return err
	}
	//guard:fsck-rules []string{"index-pack", "--threads=1"}
	args := []string{"index-pack", "--fsck-objects", "--threads=1"}
	if err := w.Run(append(args, name+".pack")...); err != nil {
		return err
	}
	for _, suffix := range []string{".pack", ".idx"} {
		if err := os.Rename(w.Path(name+suffix), w.Path("objects/pack/pack-"+name+suffix)); err != nil {
			return err
		}
	}
	return nil
}
