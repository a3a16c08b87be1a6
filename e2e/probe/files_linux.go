package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/posixtest"
	"golang.org/x/sys/unix"
)

// posix FOLDER runs go-fuse's suite there, and prints as `go test -v` does.
func posix(args []string) error {
	var tests []testing.InternalTest
	for _, name := range slices.Sorted(maps.Keys(posixtest.All)) {
		tests = append(tests, testing.InternalTest{Name: name, F: func(t *testing.T) {
			folder := filepath.Join(args[0], name)
			if err := os.Mkdir(folder, 0o755); err != nil {
				t.Fatal(err)
			}
			posixtest.All[name](t, folder)
		}})
	}
	os.Args = []string{"probe", "-test.v"}
	testing.Main(func(string, string) (bool, error) { return true, nil }, tests, nil, nil)
	return nil
}

var eventNames = map[uint32]string{
	unix.IN_CREATE:      "create",
	unix.IN_DELETE:      "delete",
	unix.IN_MODIFY:      "modify",
	unix.IN_CLOSE_WRITE: "close",
	unix.IN_ATTRIB:      "attrib",
	unix.IN_DELETE_SELF: "gone",
}

// watch PATH... prints each inotify event.
func watch(paths []string) error {
	fd, err := unix.InotifyInit()
	var mask uint32
	for bit := range eventNames {
		mask |= bit
	}
	for i := 0; i < len(paths) && err == nil; i++ {
		_, err = unix.InotifyAddWatch(fd, paths[i], mask)
	}
	fmt.Println("ready")
	for buffer := make([]byte, 64<<10); err == nil; {
		var n int
		n, err = unix.Read(fd, buffer)
		for rest := buffer[:max(n, 0)]; len(rest) > 0; {
			end := unix.SizeofInotifyEvent + int(rest[12]) + int(rest[13])<<8
			name := bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00")
			fmt.Printf("%s %s\n", eventNames[uint32(rest[4])|uint32(rest[5])<<8], name)
			rest = rest[end:]
		}
	}
	return err
}

// lock FILE [hold] takes flock and then a byte-range lock, and prints how each went.
func lock(args []string) error {
	fd, err := unix.Open(args[0], unix.O_RDWR|unix.O_CREAT, 0o644)
	if err != nil {
		return err
	}
	fmt.Println(unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB),
		unix.FcntlFlock(uintptr(fd), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Len: 10}))
	if len(args) > 1 {
		fmt.Println("ready")
		time.Sleep(timeout)
	}
	return nil
}

// unlinked FILE uses a file that has lost its name to another, and prints what it then holds.
func useUnlinked(args []string) error {
	old, err := os.OpenFile(args[0], os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o444)
	if err != nil {
		return err
	}
	if err := old.Sync(); err != nil {
		return err
	}
	if err := os.Remove(args[0]); err != nil {
		return err
	}
	if err := os.WriteFile(args[0], []byte("new"), 0o644); err != nil {
		return err
	}
	if err := old.Truncate(6); err != nil {
		return err
	}
	if err := old.Chmod(0o600); err != nil {
		return err
	}
	mapped, err := unix.Mmap(int(old.Fd()), 0, 6, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	copy(mapped, "map")
	_, writeErr := old.WriteAt([]byte("ped"), 3)
	unmapErr := unix.Munmap(mapped)
	text, readErr := io.ReadAll(old)
	info, err := old.Stat()
	if err := errors.Join(writeErr, unmapErr, readErr, err); err != nil {
		return err
	}
	fmt.Println(string(text), info.Mode(), info.Size())
	return nil
}

// churn FOLDER has 32 workers write, link, rename over and at once run scripts.
func churn(args []string) error {
	var group sync.WaitGroup
	var forking sync.RWMutex // A child that is forked while a script is open for writing would keep it busy.
	errs := make([]error, 32)
	for worker := range errs {
		group.Go(func() {
			name := filepath.Join(args[0], fmt.Sprint(worker))
			for round := 0; round < 3 && errs[worker] == nil; round++ {
				want := fmt.Sprint(worker, "-", round)
				forking.RLock()
				script := "#!/bin/sh\necho " + want + "\n#" + strings.Repeat(want, 2000)
				err := os.WriteFile(name+".new", []byte(script), 0o755)
				forking.RUnlock()
				err = errors.Join(err,
					os.Link(name+".new", name+".linked"),
					os.Rename(name+".linked", name+".other"),
					os.Rename(name+".new", name),
				)
				var said bytes.Buffer
				cmd := exec.Command(name)
				cmd.Stdout = &said
				forking.Lock()
				err = errors.Join(err, cmd.Start())
				forking.Unlock()
				errs[worker] = errors.Join(err, cmd.Wait())
				if said.String() != want+"\n" {
					errs[worker] = errors.Join(errs[worker], fmt.Errorf("%s said %q", want, &said))
				}
			}
		})
	}
	group.Wait()
	return errors.Join(errs...)
}

// xattr FILE NAME prints an extended attribute.
func xattr(args []string) error {
	value := make([]byte, 1<<16)
	size, err := unix.Getxattr(args[0], args[len(args)-1], value)
	if err == nil {
		_, err = os.Stdout.Write(value[:size])
	}
	return err
}
