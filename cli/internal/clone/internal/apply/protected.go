package apply

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"path"
	"slices"
	"syscall"

	"quoll/cli/internal/clone/internal/workspace"
	"quoll/cli/internal/config"
	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/nofollow"
	confinement "quoll/cli/internal/plan"
	"quoll/cli/internal/protect"
	"quoll/internal/git"
	"quoll/internal/ipc/jobwire"
	"quoll/internal/ipc/link"
	"quoll/internal/policy/paths"
	"quoll/schemas/fsdjob"
)

// findProtected asks the one-shot fsd which of a repository's changes it would keep from a writable share, so that
// one component decides which files are protected. It returns their paths in that repository.
func (b viewBuilder) findProtected(state git.State, changes []git.Change) (map[string]bool, error) {
	if len(changes) == 0 {
		return nil, nil
	}
	signs, err := repositorySigns(b.w, state)
	if err != nil {
		return nil, err
	}
	judgement := fsdjob.Judgement{
		Count:     uint32(len(changes)),
		Protect:   b.protectGlobs(),
		Unprotect: b.store.Record.Unprotect,
		Signs:     signs,
	}
	top, err := nofollow.OpenDir(b.store.Record.Share.Host)
	if errors.Is(err, os.ErrNotExist) {
		top, err = os.Open(b.w.Path("refs")) // The work can still be shown, against this empty directory.
	}
	if err != nil {
		return nil, err
	}
	defer top.Close()

	var protected map[string]bool
	err = b.store.Worker.Run(b.store.Context(), top, nil, func(conn *net.UnixConn) (err error) {
		protected, err = askJob(conn, judgement, state.Path, changes)
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
	return protected, err
}

// askJob sends the changes, and collects those that the job sends back. It ends with io.EOF when the job does.
func askJob(
	conn *net.UnixConn, how fsdjob.Judgement, repository string, changes []git.Change,
) (map[string]bool, error) {
	messages := link.NewWire(conn, jobwire.MaxMessage)
	request := fsdjob.Request{Which: fsdjob.RequestMsg_Which_judge, Judge: &how}
	if err := fsdjob.RequestCodec.Send(messages, request); err != nil {
		return nil, err
	}
	for _, change := range changes {
		name := path.Join(repository, change.Path)
		message := fsdjob.Change{Path: name, Before: fileTypeOf(change.Old), After: fileTypeOf(change.New)}
		if err := fsdjob.ChangeCodec.Send(messages, message); err != nil {
			return nil, err
		}
	}
	protected := map[string]bool{}
	for {
		change, err := fsdjob.ChangeCodec.Receive(messages)
		if err != nil {
			return protected, err
		}
		name, _ := config.Within(cmp.Or(repository, "."), change.Path)
		protected[name] = true
	}
}

// protectGlobs returns what is protected in this project beside the built-in list, with the programs of its filters.
func (b viewBuilder) protectGlobs() []string {
	top := b.store.Record.Share.Host
	globs := protect.Globs(top, hosttool.Projects{top})
	if b.host != nil {
		for _, repo := range b.host.Repositories {
			globs = append(globs, confinement.GlobsIn(top, repo.FilterPrograms)...)
		}
	}
	return globs
}

// repositorySigns returns the paths in the agent's working tree and head that could make a directory a repository.
func repositorySigns(w *workspace.Workspace, state git.State) ([]string, error) {
	trees := []string{state.Work}
	if state.Head != "" {
		trees = append(trees, state.Head)
	}
	var signs []string
	for _, tree := range trees {
		names, err := w.Fields("ls-tree", "-r", "-t", "-z", "--name-only", tree)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if slices.Contains(paths.RepositorySigns, paths.Fold(path.Base(name))) {
				signs = append(signs, path.Join(state.Path, name))
			}
		}
	}
	return signs, nil
}

func fileTypeOf(entry git.Entry) fsdjob.State {
	switch entry.Mode {
	case "":
		return fsdjob.State{}
	case git.ModeLink:
		return fsdjob.State{Mode: syscall.S_IFLNK}
	case git.ModeSubmodule:
		return fsdjob.State{Mode: syscall.S_IFDIR}
	default:
		return fsdjob.State{Mode: syscall.S_IFREG}
	}
}
