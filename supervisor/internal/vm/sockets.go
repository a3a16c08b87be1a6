package vm

import (
	"net"
	"os"
	"slices"
	"sync"
	"syscall"

	"quoll/internal/ipc/link"
	"quoll/internal/ipc/nicwire"
	"quoll/internal/spawn"
)

// A socketTable makes the graph's socketpairs, and holds their ends until their processes take them.
type socketTable struct {
	// nicAt is the role of the process that has the NIC.
	nicAt string

	mu   sync.Mutex
	ends map[endpoint]*os.File
}

// An endpoint names one process's end of an edge.
type endpoint struct {
	edge edge
	role string
}

func newSocketTable(vmmdHasNIC bool) *socketTable {
	table := &socketTable{nicAt: hypervisor, ends: map[endpoint]*os.File{}}
	if vmmdHasNIC {
		table.nicAt = vmmd
	}
	return table
}

// renew makes a new socketpair for each edge whose second process has one of the roles. A kept edge is made once.
func (t *socketTable) renew(roles []string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range graph {
		existsInThisVM := e.ifNICAt == "" || e.ifNICAt == t.nicAt
		alreadyKept := e.kept && t.ends[endpoint{e, e.second}] != nil
		if !slices.Contains(roles, e.second) || !existsInThisVM || alreadyKept {
			continue
		}
		socketType := syscall.SOCK_STREAM
		if e.datagrams {
			socketType = syscall.SOCK_DGRAM
		}
		if e.name == "nic" {
			socketType = nicwire.SocketType
		}
		first, second, err := link.Socketpair(socketType)
		if err != nil {
			return err
		}
		t.put(endpoint{e, e.first}, first)
		t.put(endpoint{e, e.second}, second)
	}
	return nil
}

// put stores an end, and closes the previous one if that was never taken. Its caller holds t.mu.
func (t *socketTable) put(at endpoint, fd int) {
	if old := t.ends[at]; old != nil {
		_ = old.Close()
	}
	t.ends[at] = os.NewFile(uintptr(fd), at.edge.name)
}

// take gives up a role's end of an edge that matches, or returns nil.
func (t *socketTable) take(role string, match func(edge) bool) *os.File {
	t.mu.Lock()
	defer t.mu.Unlock()
	for at, file := range t.ends {
		if at.role == role && match(at.edge) {
			delete(t.ends, at)
			return file
		}
	}
	return nil
}

// takeOwn takes the supervisor's end of one of its edges. It fails with os.ErrNotExist if there is none.
func (t *socketTable) takeOwn(name, peer string) (*net.UnixConn, error) {
	file := t.take(supervisor, func(e edge) bool { return e.name == name && e.second == peer })
	if file == nil {
		return nil, os.ErrNotExist
	}
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}

// takeForSpawn returns the ends that a process starts with, and a function that closes our copies afterwards.
func (t *socketTable) takeForSpawn(role string) (files []spawn.File, release func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var given []*os.File
	for _, e := range graph {
		file := t.ends[endpoint{e, role}]
		dialledLater := e.dialName != "" && role == e.first
		if file == nil || dialledLater {
			continue
		}
		files = append(files, spawn.File{Name: e.name, File: file})
		keptForSuccessor := e.kept && role == e.second
		if !keptForSuccessor {
			given = append(given, file)
			delete(t.ends, endpoint{e, role})
		}
	}
	//guard:closing-a-child-ends guardOffLeakSupervisorEnd($)
	return files, func() { closeAll(given) }
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
