// Command fsd serves one VM's shared folders to its guest, which it does not trust. With no guest, it undoes
// the changes to one share.
package main

import (
	"errors"

	"quoll/fsd/internal/history"
	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/onefile"
	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/share"
	"quoll/fsd/internal/vfs"
	"quoll/internal/ipc/daemon"
	"quoll/internal/ipc/link"
	"quoll/internal/logs"
	"quoll/internal/policy/paths"
	"quoll/schemas/control"
	"quoll/schemas/settings"
)

func main() { logs.Stderr.Exit(run()) }

// run outlasts the supervisor, so that a guest that is shutting down can finish its writes.
func run() error {
	if len(link.Inherited("command")) > 0 {
		return undoShare()
	}
	supervisor, config, err := daemon.Connect(settings.FsdCodec)
	if err != nil {
		return err
	}
	shares, err := openShares(config)
	if err != nil {
		return err
	}
	server, err := share.NewServer(shares, supervisor.Record)
	if err != nil {
		return err
	}
	for i, s := range config.Shares[len(shares):] {
		parent := control.FsdParent(supervisor.Client)
		server.AddFile(&onefile.File{Supervisor: parent, Index: uint8(i), Writable: s.Writable})
	}
	for _, window := range link.Inherited("window") {
		server.SetWindow(window)
	}
	server.LimitMemory()
	server.LimitLayers(config.LayerBytes)
	if len(shares) > 0 {
		if err := server.Watch(); err != nil {
			logs.Stderr.Warn("cannot watch the shares, so they will be slow and wake no watcher", logs.Err(err))
		}
	}
	if err := supervisor.Ready(); err != nil {
		return err
	}
	return daemon.UnlessClosed(server.Serve(link.InheritedFile("files"), config.Mark))
}

// inheritedDirs holds the descriptors that have not yet been given to a share. The supervisor passes them in the order
// of the shares: the host's directory among the read-only or the writable ones, and then any layer and history among
// the writable.
type inheritedDirs struct{ readOnly, writable []int }

func (d *inheritedDirs) next(writable bool) int {
	list := &d.readOnly
	if writable {
		list = &d.writable
	}
	fd := (*list)[0]
	*list = (*list)[1:]
	return fd
}

// openShares opens the shares that are directories. Those that are single files come after them.
func openShares(config settings.Fsd) ([]vfs.Share, error) {
	dirs := inheritedDirs{readOnly: link.Inherited("share-ro"), writable: link.Inherited("share-rw")}
	var shares []vfs.Share
	for _, s := range config.Shares {
		if s.File {
			break
		}
		rules, err := parseRules(s)
		if err != nil {
			return nil, err
		}
		opened := vfs.Share{FD: dirs.next(s.Writable), Writable: s.Writable || s.Layered, Label: s.Label, Rules: rules}
		if s.Layered {
			opened.Layer, err = layer.Open(dirs.next(true), "fsd")
			if err != nil {
				return nil, err
			}
			opened.Layer.Temporary = s.Temporary
		}
		if s.Writable {
			opened.Held, err = layer.Open(dirs.next(true), "fsd")
			if err != nil {
				return nil, err
			}
			if dir := dirs.next(true); config.UndoBytes > 0 {
				opened.History = history.NewRecorder(dir, config.UndoBytes)
			}
		}
		shares = append(shares, opened)
	}
	return shares, nil
}

func parseRules(s settings.Share) (protect.Rules, error) {
	hide, hideErr := paths.ParseGlobs(s.Hide...)
	unprotect, unprotectErr := paths.ParseGlobs(s.Unprotect...)
	extra, extraErr := paths.ParseGlobs(s.Protect...)
	nested, nestedErr := paths.ParseGlobs(s.Inner...)
	rules := protect.Rules{
		// Only a share that writes the host's own files needs protection.
		//guard:protection false
		Protect: s.Writable,
		//guard:hiding $[:0]
		Hide:           hide,
		Unprotect:      unprotect,
		ExtraProtected: extra,
		NestedShares:   nested,
	}
	return rules, errors.Join(hideErr, unprotectErr, extraErr, nestedErr)
}
