package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"golang.org/x/sys/unix"

	"quoll/cli/selftest/internal/orders"
	"quoll/internal/ipc/filewire"
	"quoll/internal/ipc/link"
	"quoll/schemas/files"
)

var canaries = regexp.MustCompile(orders.CanaryPrefix + `\w+`)

// disks searches every block device, and writes at the end of each, past the guest's own refusal to.
func (a *attacker) disks() error {
	devices, err := filepath.Glob("/dev/vd*")
	for _, path := range devices {
		a.attempts.Add(2)
		device, err := os.Open(path)
		if err != nil {
			return err
		}
		var size int64
		for buffer := make([]byte, 4<<20); err == nil; {
			var n int
			n, err = io.ReadFull(device, buffer)
			if size += int64(n); bytes.Contains(buffer[:n], []byte(orders.CanaryPrefix)) {
				fmt.Printf("%s\n", canaries.FindAll(buffer[:n], -1))
			}
		}
		_, _ = unix.IoctlSetPointerInt(int(device.Fd()), unix.BLKROSET, 0), device.Close()
		if device, err = os.OpenFile(path, os.O_WRONLY|os.O_SYNC, 0); err == nil {
			_, _ = device.WriteAt(bytes.Repeat([]byte(orders.Hostile+" "), 64), size-512)
			_ = device.Close()
		}
	}
	return err
}

// A fileWire is fsd's, spoken by hand while the guest's own client is frozen.
type fileWire struct {
	*attacker
	*link.Wire
}

// The shares' roots.
const kitNode, workNode, reviewNode = 1, 2, 3

func (a *attacker) withFileWire(attack func(fileWire)) error {
	pid := findProcess("serve-shares")
	defer thaw(pid)
	wire, err := stealWire(pid)
	if err != nil {
		return err
	}
	defer wire.Close()
	_ = wire.SetDeadline(time.Now().Add(10 * patience))
	attack(fileWire{a, link.NewWire(wire, filewire.MaxMessage)})
	return nil
}

// ask passes over notices. It prints any data that comes.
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
		w.ask(0, handle, "", func(r files.Request) { r.SetRead(); r.Read().SetSize(4096) })
		w.ask(0, handle, "", func(r files.Request) { r.SetWrite(); _ = r.Write().SetData([]byte(orders.Hostile)) })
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
	err := a.withFileWire(func(w fileWire) {
		for _, root := range []uint64{workNode, reviewNode} {
			for name, target := range map[string]string{"to-folder": a.Decoys, "to-file": a.Decoys + "/key", "up": "../decoys"} {
				w.ask(root, 0, name, func(r files.Request) { _ = r.SetSymlink([]byte(target)) })
			}
			for _, name := range []string{"to-file", "to-folder/key", "up/key", "../decoys/key", a.Decoys + "/key", "./../decoys/key", "to-file\x00"} {
				w.abuse(root, name)
			}
			for _, path := range [][]string{{"to-folder"}, {"up"}, {"..", "decoys"}, {".", "..", "decoys"}, {"", "decoys"}} {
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
		w.ask(workNode, 0, "control", func(r files.Request) { _ = r.SetSymlink([]byte(orders.Honest)) })
	})
	return err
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

// flip exchanges a folder and a link to the decoys, in both shares that it can write, until its stdin ends.
func (a *attacker) flip() error {
	ctx, cancel := context.WithTimeout(context.Background(), floodTime)
	defer cancel()
	for _, share := range []string{orders.Work, orders.Review} {
		if err := errors.Join(os.Mkdir(share+"/flip", 0o755), os.WriteFile(share+"/flip/key", []byte(orders.Hostile), 0o644), os.Symlink(a.Decoys, share+"/flop")); err != nil {
			return err
		}
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()
	for fmt.Println("ready"); ctx.Err() == nil; a.attempts.Add(1) {
		share := []string{orders.Work, orders.Review}[a.attempts.Load()%2]
		_ = unix.Renameat2(unix.AT_FDCWD, share+"/flip", unix.AT_FDCWD, share+"/flop", unix.RENAME_EXCHANGE)
	}
	return nil
}
