package vm

import (
	"cmp"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"

	schema "quoll/internal/ipc/link"
	"quoll/internal/spawn"
)

// wiring holds the ends of links until their processes take them.
type wiring struct {
	mu    sync.Mutex
	ends  map[end]*os.File
	nicAt string
}

type end struct {
	link   link
	holder string
}

// renew makes every link of the given processes afresh, but for those that are kept.
func (w *wiring) renew(roles []string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, l := range links {
		if !slices.Contains(roles, l.second) || cmp.Or(l.nicAt, w.nicAt) != w.nicAt || l.kept && w.ends[end{l, l.second}] != nil {
			continue
		}
		first, second, err := schema.Socketpair(map[bool]int{false: syscall.SOCK_STREAM, true: syscall.SOCK_DGRAM}[l.datagrams])
		if err != nil {
			return err
		}
		for holder, fd := range map[string]int{l.first: first, l.second: second} {
			_ = w.ends[end{l, holder}].Close() // Nil, unless it was never taken.
			w.ends[end{l, holder}] = os.NewFile(uintptr(fd), l.name)
		}
	}
	return nil
}

// own takes the supervisor's end of one of its links.
func (w *wiring) own(name, peer string) (*net.UnixConn, error) {
	file := w.take(supervisor, func(l link) bool { return l.name == name && l.second == peer })
	if file == nil {
		return nil, os.ErrNotExist
	}
	defer file.Close()
	conn, err := net.FileConn(file)
	socket, _ := conn.(*net.UnixConn)
	return socket, err
}

// take gives up the holder's end of the first link that matches, or returns nil.
func (w *wiring) take(holder string, match func(link) bool) *os.File {
	w.mu.Lock()
	defer w.mu.Unlock()
	for e, file := range w.ends {
		if e.holder == holder && match(e.link) {
			delete(w.ends, e)
			return file
		}
	}
	return nil
}

// atFork returns the ends that a process starts with, and a function that closes our copies.
func (w *wiring) atFork(role string) (files []spawn.File, release func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var given []*os.File
	for _, l := range links {
		if file := w.ends[end{l, role}]; file != nil && (l.dialled == "" || role != l.first) {
			files = append(files, spawn.File{Name: l.name, File: file})
			if !l.kept || role != l.second {
				given = append(given, file)
				delete(w.ends, end{l, role})
			}
		}
	}
	return files, func() { closeAll(given) }
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
