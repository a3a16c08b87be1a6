package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"
	"time"

	"quoll/internal/ipc/link"
)

// A bareGuest is the floor of a warm start: a saved shell that has nothing left to do but run true. It has no jail,
// daemon, disk or NIC.
type bareGuest struct {
	*bench
	qemu    string
	args    []string
	mapsRAM bool
}

func (b *bench) saveBareGuest(kernelArgs string) (bareGuest, error) {
	const script = ` rdinit=/sh -- -c "echo ready; read line; /true; /reboot -f"`
	g := bareGuest{bench: b}
	g.qemu, g.args = b.bareQEMU(b.path("trivial"), kernelArgs+" panic=0"+script)
	options, _ := b.output(g.qemu, "-object", "memory-backend-file,help") // Without those, it maps nothing.
	g.mapsRAM = bytes.Contains(options, []byte("rom="))
	return g, g.run("share=on", nil, func(monitor io.Writer, console *os.File) error {
		if _, err := bufio.NewReader(console).ReadString('y'); err != nil {
			return err
		}
		const save = "migrate_set_parameter max-bandwidth 100G\nmigrate \"exec:cat >bare\"\nquit\n"
		_, err := io.WriteString(monitor, save)
		return err
	})
}

func (g bareGuest) restore() error {
	return g.run("share=off,readonly=on,rom=off", []string{"-incoming", "defer"},
		func(monitor io.Writer, console *os.File) error {
			if _, err := io.WriteString(monitor, "migrate_incoming \"exec:cat bare\"\n"); err != nil {
				return err
			}
			pressEnter(console)
			return nil
		})
}

// pressEnter repeats that until the guest echoes it, since what comes before the guest runs is lost. It must then stop,
// or a slow guest would do nothing but echo. It also stops if QEMU has exited, whose status says how.
func pressEnter(console *os.File) {
	for {
		if _, err := console.WriteString("\n"); err != nil {
			return
		}
		_ = console.SetReadDeadline(time.Now().Add(5 * time.Millisecond)) // A socket always takes one.
		if _, err := console.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
	}
}

// run returns once QEMU has exited. access says how it opens the file of its RAM, if it has one.
func (g bareGuest) run(access string, more []string, drive func(monitor io.Writer, console *os.File) error) error {
	near, far, err := link.Socketpair(syscall.SOCK_STREAM)
	if err != nil {
		return err
	}
	console, guestEnd := link.Socket(near, "console"), os.NewFile(uintptr(far), "console")
	defer console.Close()
	args := slices.Concat(g.args, more,
		[]string{"-monitor", "stdio", "-chardev", "socket,id=console,fd=3", "-serial", "chardev:console"})
	var first string
	if g.mapsRAM {
		size := g.args[slices.Index(g.args, "-m")+1]
		backend := fmt.Sprintf("memory-backend-file,id=ram,size=%sM,mem-path=bare-ram,%s", size, access)
		args = append(args, "-machine", "memory-backend=ram", "-object", backend)
		first = "migrate_set_capability x-ignore-shared on\n"
	}
	cmd := g.command(g.qemu, args...)
	cmd.ExtraFiles, cmd.Stderr = []*os.File{guestEnd}, os.Stderr
	monitor, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err := errors.Join(err, guestEnd.Close()); err != nil {
		return err
	}
	defer time.AfterFunc(2*time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
	_, firstErr := io.WriteString(monitor, first)
	driveErr := drive(monitor, console)
	return errors.Join(firstErr, driveErr, cmd.Wait())
}
