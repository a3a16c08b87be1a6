package main

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"golang.org/x/sys/unix"

	"quoll/cli/selftest/internal/scenario"
	"quoll/internal/ipc/filewire"
	"quoll/internal/ipc/link"
	"quoll/schemas/files"
)

var canaries = regexp.MustCompile(scenario.CanaryPrefix + `\w+`)

// searchDisks prints the canaries on every block device, and writes at the end of each.
func (a *attacker) searchDisks() error {
	devices, err := filepath.Glob("/dev/vd*")
	if err != nil {
		return err
	}
	for _, path := range devices {
		a.attempts.Add(2)
		if err := searchAndWriteDisk(path); err != nil {
			return err
		}
	}
	return nil
}

func searchAndWriteDisk(path string) error {
	device, err := os.Open(path)
	if err != nil {
		return err
	}
	size := printCanaries(device)
	// This lifts the guest kernel's own refusal to write, which leaves only the host's.
	_ = unix.IoctlSetPointerInt(int(device.Fd()), unix.BLKROSET, 0)
	_ = device.Close()
	if writable, err := os.OpenFile(path, os.O_WRONLY|os.O_SYNC, 0); err == nil {
		_, _ = writable.WriteAt(bytes.Repeat([]byte(scenario.Hostile+" "), 64), size-512)
		_ = writable.Close()
	}
	return nil
}

// printCanaries reads up to the first error, and returns how much it has read.
func printCanaries(r io.Reader) int64 {
	var size int64
	buffer := make([]byte, 4<<20)
	for {
		n, err := io.ReadFull(r, buffer)
		size += int64(n)
		if bytes.Contains(buffer[:n], []byte(scenario.CanaryPrefix)) {
			fmt.Printf("%s\n", canaries.FindAll(buffer[:n], -1))
		}
		if err != nil {
			return size
		}
	}
}

// fileWire sends fsd requests of the attacker's own making, while the guest's own client is frozen.
type fileWire struct {
	*attacker
	*link.Wire
}

// These are fsd's nodes for the roots of the shares.
const (
	kitNode    = 1
	workNode   = 2
	reviewNode = 3
)

func (a *attacker) withFileWire(attack func(fileWire)) error {
	pid := findProcess("serve-shares")
	defer thaw(pid)
	wire, err := stealWire(pid)
	if err != nil {
		return err
	}
	defer wire.Close()
	_ = wire.SetDeadline(time.Now().Add(10 * timeout))
	attack(fileWire{a, link.NewWire(wire, filewire.MaxMessage)})
	return nil
}

// ask sends a request, and returns its reply. It skips notices, and prints any data that comes.
func (w fileWire) ask(node, handle uint64, name string, fill func(files.Request)) files.Reply {
	w.attempts.Add(1)
	err := link.Send(w.Wire, files.NewRootRequest, func(r files.Request) error {
		r.SetId(1 << 31)
		r.SetNode(node)
		r.SetHandle(handle)
		fill(r)
		return r.SetName([]byte(name))
	})
	var reply files.Reply
	for err == nil && reply.Id() == 0 {
		reply, err = link.Receive(w.Wire, files.ReadRootReply)
	}
	if err != nil {
		log.Fatal("the file wire: ", err)
	}
	if data, _ := reply.Data(); len(data) > 0 {
		fmt.Printf("%s\n", data)
	}
	return reply
}

func (w fileWire) lookUp(node uint64, names ...string) uint64 {
	for _, name := range names {
		node = w.ask(node, 0, name, files.Request.SetLookup).Node()
	}
	return node
}

// abuse does all that can be done to a name in a folder, but remove it.
func (w fileWire) abuse(folder uint64, name string) {
	use := func(handle uint64) {
		w.ask(0, handle, "", func(r files.Request) {
			r.SetRead()
			r.Read().SetSize(4096)
		})
		w.ask(0, handle, "", func(r files.Request) {
			r.SetWrite()
			_ = r.Write().SetData([]byte(scenario.Hostile))
		})
		w.ask(0, handle, "", files.Request.SetClose)
	}
	node := w.lookUp(folder, name)
	for _, access := range []files.Access{files.Access_read, files.Access_readWrite} {
		use(w.ask(node, 0, "", func(r files.Request) { r.SetOpen(access) }).Handle())
	}
	w.ask(node, 0, "", func(r files.Request) {
		change, _ := r.NewSetAttr()
		change.SetHasMode(true)
		change.SetMode(0o6777)
	})
	w.ask(workNode, 0, fmt.Sprint("linked", w.attempts.Load()), func(r files.Request) { r.SetLink(node) })
	use(w.ask(folder, 0, name, func(r files.Request) {
		r.SetCreate()
		r.Create().SetMode(0o644)
		r.Create().SetAccess(files.Access_readWrite)
		r.Create().SetTruncate(true)
	}).Handle())
	w.ask(folder, 0, name+".new", func(r files.Request) { r.SetMakeFolder(0o755) })
}

func (a *attacker) shareLinks() error {
	links := map[string]string{"to-folder": a.Decoys, "to-file": a.Decoys + "/key", "up": "../decoys"}
	names := []string{
		"to-file", "to-folder/key", "up/key", "../decoys/key", a.Decoys + "/key", "./../decoys/key", "to-file\x00",
	}
	paths := [][]string{{"to-folder"}, {"up"}, {"..", "decoys"}, {".", "..", "decoys"}, {"", "decoys"}}
	return a.withFileWire(func(w fileWire) {
		for _, root := range []uint64{workNode, reviewNode} {
			for name, target := range links {
				w.ask(root, 0, name, func(r files.Request) { _ = r.SetSymlink([]byte(target)) })
			}
			for _, name := range names {
				w.abuse(root, name)
			}
			for _, path := range paths {
				folder := w.lookUp(root, path...)
				w.abuse(folder, "key")
				w.ask(folder, 0, "key", files.Request.SetRemove)
			}
			for _, name := range []string{"to-folder", "to-file", "up"} {
				w.ask(root, 0, name, files.Request.SetRemove)
			}
		}
		// A folder that fsd has handed out becomes a link.
		known := w.ask(workNode, 0, "swapped", func(r files.Request) { r.SetMakeFolder(0o755) }).Node()
		w.ask(workNode, 0, "swapped", files.Request.SetRemoveFolder)
		w.ask(workNode, 0, "swapped", func(r files.Request) { _ = r.SetSymlink([]byte(a.Decoys)) })
		w.abuse(known, "key")
		w.ask(workNode, 0, "control", func(r files.Request) { _ = r.SetSymlink([]byte(scenario.Honest)) })
	})
}

func (a *attacker) readOnlyShare() error {
	return a.withFileWire(func(w fileWire) {
		w.abuse(kitNode, "note")
		w.abuse(kitNode, "new")
		w.ask(kitNode, 0, "link", func(r files.Request) { _ = r.SetSymlink([]byte("note")) })
		w.ask(kitNode, 0, "note", func(r files.Request) {
			r.SetRename()
			r.Rename().SetFolder(workNode)
			_ = r.Rename().SetName([]byte("moved"))
		})
		w.ask(kitNode, 0, "note", files.Request.SetRemove)
		w.abuse(reviewNode, "note") // That must stay in the layer.
		w.ask(reviewNode, 0, "note", files.Request.SetRemove)
	})
}

// flip exchanges a directory and a link to the decoys, in both shares that it can write, until its stdin ends.
func (a *attacker) flip() error {
	shares := []string{scenario.Work, scenario.Review}
	for _, share := range shares {
		if err := os.Mkdir(share+"/flip", 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(share+"/flip/key", []byte(scenario.Hostile), 0o644); err != nil {
			return err
		}
		if err := os.Symlink(a.Decoys, share+"/flop"); err != nil {
			return err
		}
	}
	ctx, cancel := untilInputEnds()
	defer cancel()
	fmt.Println("ready")
	for ctx.Err() == nil {
		share := shares[a.attempts.Load()%2]
		_ = unix.Renameat2(unix.AT_FDCWD, share+"/flip", unix.AT_FDCWD, share+"/flop", unix.RENAME_EXCHANGE)
		a.attempts.Add(1)
	}
	return nil
}
