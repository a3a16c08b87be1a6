package clone

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/git"
	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/clonewire"
	"quoll/internal/readfile"
	"quoll/schemas/agent"
	wire "quoll/schemas/clone"
)

// guestTimeout bounds one request, which for a new clone checks out every file.
const guestTimeout = 30 * time.Minute

// ErrNoGit means that the guest's image has no git.
var ErrNoGit = errors.New("the image has no git, which a clone needs\nhint: use an image that has git, or share the folder as review instead of clone")

var (
	errMissing = errors.New("the clone's .git has been removed or replaced")
	errStale   = errors.New("the clone keeps changing")
)

// ask makes one request. What the guest says on stderr is shown to the user.
func ask(ctx context.Context, vm store.VM, request wire.Request, more io.Reader, output io.Writer) error {
	message, err := wire.RequestCodec.Marshal(request)
	if err != nil {
		return err
	}
	var notes boundedText
	streams := attach.Streams{In: io.MultiReader(bytes.NewReader(message), more), Out: output, Err: &notes}
	result, err := attach.Capture(ctx, vm, attach.Session{Command: agent.Command{Operation: agent.Operation_clone}, Streams: &streams})
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	switch result.Status {
	case 0:
		if request.Update != nil && len(notes) > 0 {
			report.Say("the guest says: " + strings.TrimSpace(string(notes)))
		}
		return nil
	case clonewire.StatusNoGit:
		return ErrNoGit
	case clonewire.StatusMissing:
		return errMissing
	case clonewire.StatusStale:
		return errStale
	}
	return fmt.Errorf("the guest says: %s", report.Escape(result.Message))
}

// boundedText keeps the start of what is written to it.
type boundedText []byte

func (t *boundedText) Write(p []byte) (int, error) {
	const most = 2000
	*t = append(*t, p[:min(len(p), most-len(*t))]...)
	return len(p), nil
}

// fetch asks the guest for a checkpoint, and reports whether it sent one. Its objects are then in the workspace.
func (c *Clone) fetch(full bool) (_ wire.Manifest, sent bool, _ error) {
	vm, _, err := c.findVM()
	if err != nil {
		return wire.Manifest{}, false, err
	}
	request := wire.Request{Which: wire.RequestMsg_Which_checkpoint, Folder: c.record.Share.Guest, Checkpoint: &wire.Checkpoint{
		Have: c.latest.States.Messages(), Base: c.latest.Base.Messages(), Full: full, Always: c.record.Pending != nil,
	}}
	ctx, cancel := context.WithTimeout(c.ctx, guestTimeout)
	defer cancel()
	reader, writer := io.Pipe()
	defer reader.Close()
	answered := make(chan error, 1)
	go func() {
		answered <- ask(ctx, vm, request, strings.NewReader(""), writer)
		_ = writer.Close()
	}()
	answer := bufio.NewReader(reader)
	if _, err := answer.Peek(1); err != nil {
		return wire.Manifest{}, false, <-answered
	}
	manifest, err := c.receive(answer)
	if err != nil {
		select {
		case cause := <-answered: // A guest that fails halfway knows better why.
			err = cmp.Or(cause, err)
		default:
		}
	}
	return manifest, true, err
}

// deliver has the guest make a checkpoint its own, and then makes that the latest.
// If this is cut off, the guest's next answer tells whether it has.
func (c *Clone) deliver(p checkpoint, mode wire.Mode, reason string) error {
	entry, err := c.write(p, reason)
	if err != nil {
		return err
	}
	c.record.Pending = &pending{Token: rand.Text(), Entry: entry}
	if err := c.save(); err != nil {
		return err
	}
	if err := c.send(p, mode, c.record.Pending.Token); err != nil {
		return err
	}
	c.record.Pending = nil
	return c.commit(entry)
}

// send brings the guest from the latest checkpoint to another.
func (c *Clone) send(p checkpoint, mode wire.Mode, token string) error {
	vm, _, err := c.findVM()
	if err != nil {
		return err
	}
	update := wire.Update{Token: token, Mode: mode, Workdir: c.record.Workdir}
	files := map[string]string{}
	var order []string
	for _, base := range p.Base {
		to, exists := p.States.At(base.Path)
		if !exists {
			continue
		}
		var from, oldBase git.State
		if mode == wire.Mode_merge || mode == wire.Mode_force {
			from, _ = c.latest.States.At(base.Path)
			oldBase, _ = c.latest.Base.At(base.Path)
		}
		if from.Work != "" {
			from = withRemotes(from, oldBase)
		}
		to = withRemotes(to, base)
		needed, err := c.filesFor(from, to, base)
		if err != nil {
			return err
		}
		for _, file := range needed {
			name := path.Join(fmt.Sprint(len(update.Steps)), file.name)
			files[name], order = file.source, append(order, name)
		}
		update.Steps = append(update.Steps, wire.Step{From: from.Message(), To: to.Message(), Base: base.Work, Setup: wire.Setup(p.Setups[base.Path])})
	}
	ctx, cancel := context.WithTimeout(c.ctx, guestTimeout)
	defer cancel()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() {
		if err := writeArchive(writer, order, files); err != nil {
			fail(err)
		}
		_ = writer.Close()
	}()
	return ask(ctx, vm, wire.Request{Which: wire.RequestMsg_Which_update, Folder: c.record.Share.Guest, Update: &update}, reader, io.Discard)
}

func withRemotes(state, base git.State) git.State {
	refs := map[string]string{}
	maps.Copy(refs, state.Refs)
	for name, id := range base.Refs {
		if strings.HasPrefix(name, remotesPrefix) {
			refs[name] = id
		}
	}
	state.Refs = refs
	return state
}

// A sentFile has a name in the guest's git directory, and a source on the host.
type sentFile struct{ name, source string }

// filesFor returns the pack and the Git LFS objects that a guest needs to get from one state to another.
func (c *Clone) filesFor(from, to, base git.State) (files []sentFile, _ error) {
	wanted := append(to.Commits(), to.Index, to.Work, base.Work)
	packs, err := c.packTo(wanted, append(from.Commits(), from.Index, from.Work), "--window=0")
	if err != nil {
		return nil, err
	}
	for _, pack := range packs {
		name := "objects/pack/" + filepath.Base(pack)
		if stem, isPack := strings.CutSuffix(name, ".pack"); isPack && c.record.Partial {
			files = append(files, sentFile{stem + ".promisor", os.DevNull})
		}
		files = append(files, sentFile{name, pack})
	}
	var r *repository
	for oid := range to.LFS {
		if _, has := from.LFS[oid]; has {
			continue
		}
		if r == nil {
			if r, err = openRepository(c.ctx, c.record.Share.Host, to.Path); err != nil {
				return nil, err
			}
		}
		source, err := c.lfsSource(r, oid, to.LFS[oid], base)
		if err != nil {
			return nil, err
		} else if source != "" {
			files = append(files, sentFile{git.LFSPath(oid), source})
		}
	}
	return files, nil
}

// lfsSource returns a file with an object's contents, or "". A guest gets none of the user's just by naming it.
func (c *Clone) lfsSource(r *repository, oid, blob string, base git.State) (string, error) {
	if blob != "" {
		file, err := os.CreateTemp(c.scratch, "lfs-")
		if err != nil {
			return "", err
		}
		err = c.work.Git(git.Command{Args: []string{"cat-file", "blob", blob}, Stdout: file})
		return file.Name(), errors.Join(err, file.Close())
	}
	_, wentIn := base.LFS[oid]
	if _, err := os.Stat(r.lfsPath(oid)); err == nil && wentIn {
		return r.lfsPath(oid), nil
	}
	return "", nil
}

// writeArchive gives each file no time, by which the guest knows the host's Git LFS objects from its own.
func writeArchive(to io.Writer, names []string, sources map[string]string) error {
	buffered := bufio.NewWriterSize(to, agentwire.MaxChunk)
	archive := tar.NewWriter(buffered)
	for _, name := range names {
		if err := addFile(archive, name, sources[name]); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), buffered.Flush())
}

func addFile(archive *tar.Writer, name, source string) error {
	file, err := readfile.OpenRegular(source)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: name, Size: info.Size(), ModTime: time.Unix(0, 0)}); err != nil {
		return err
	}
	_, err = io.Copy(archive, file)
	return err
}

// lfsOf returns the Git LFS objects of two states together.
func lfsOf(states ...git.State) map[string]string {
	all := map[string]string{}
	for _, state := range slices.Backward(states) {
		maps.Copy(all, state.LFS)
	}
	return all
}
