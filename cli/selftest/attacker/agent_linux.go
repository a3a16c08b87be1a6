package main

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"capnproto.org/go/capnp/v3"
	"golang.org/x/sys/unix"

	"quoll/cli/selftest/internal/orders"
	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
	"quoll/internal/ipc/mux"
	"quoll/schemas/agent"
	"quoll/schemas/muxframe"
)

// An impostor has the agent's place on its wire. The name of each command that the host sends it says how to misbehave.
type impostor struct {
	*attacker
	wire *os.File
}

// streamsTried is past the number of any stream that the host has opened.
const streamsTried = 4096

type keptOpen struct{ io.ReadWriter }

func (keptOpen) Close() error { return nil }

func (a *attacker) replaceAgent() error {
	if err := awaitGo(); err != nil {
		return err
	}
	wire, err := stealWire(1)
	if err != nil {
		return err
	}
	// The session ends when the host gives credit for what was sent behind its back. The attack must go on.
	session := mux.New(keptOpen{wire}, mux.Even, 64)
	var answers sync.WaitGroup
	defer answers.Wait()
	for err = os.WriteFile(orders.Work+"/"+orders.Replaced, nil, 0o644); err == nil; {
		var stream *mux.Stream
		if stream, err = session.Accept(); err == nil {
			answers.Go(func() { impostor{a, wire}.answer(stream) })
		}
	}
	return err
}

func (i impostor) answer(stream *mux.Stream) {
	defer stream.Close()
	wire := link.NewWire(stream, agentwire.MaxRequest)
	request, err := agent.RequestCodec.Receive(wire)
	if err != nil || request.Which != agent.RequestMsg_Which_exec {
		_ = agent.ReplyCodec.Send(wire, agent.Reply{})                         // It agrees to anything, even to shut down.
		if request.Which == agent.RequestMsg_Which_shutdown && i.Rounds == 1 { // A quick test has no time for the host's patience.
			_ = unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF)
		}
		return
	}
	args := request.Exec.Args
	switch last := args[len(args)-1]; args[0] {
	case "/proc/1/exe":
		_, _ = agentwire.SendData(wire, agent.Channel_stdout, i.archive(last[1:])), agentwire.SendExit(wire, 0, "")
	case "malformed":
		kind, _ := strconv.Atoi(last)
		_, _ = stream.Write(malformed(kind))
		_ = agentwire.SendExit(wire, 0, "")
	case "escapes":
		_ = agentwire.SendExit(wire, 1, orders.Escapes)
	case "cut":
	case "power-off":
		_ = os.WriteFile("/dev/console", []byte("reboot: Power down\n"+`{"event": "SHUTDOWN", "data": {"reason": "guest-shutdown"}}`+"\n"), 0)
		_ = agentwire.SendExit(wire, 0, "the guest powered itself off")
	case "time-out":
		i.onEarlierStreams(stream.ID(), output(func(o agent.Output) error {
			o.SetExit()
			o.Exit().SetStatus(124)
			return o.Exit().SetError("the command timed out")
		}))
	case "seize":
		_, _ = agentwire.SendData(wire, agent.Channel_stdout, fmt.Appendln(nil, i.seize())), agentwire.SendExit(wire, 0, "")
	case "open":
		for id := uint32(2); id < streamsTried; id += 2 {
			_, _ = i.wire.Write(frame(id, func(f muxframe.Frame) error { f.SetOpen(); return nil }))
		}
		_ = agentwire.SendExit(wire, 0, "")
	case "huge":
		i.pour(binary.LittleEndian.AppendUint32(make([]byte, 4), 256<<20/8), make([]byte, 1<<20))
	case "endless":
		// The host's command does not read its output, so no more credit comes.
		data := output(func(o agent.Output) error { o.SetData(); return o.Data().SetBytes(make([]byte, 32<<10)) })
		i.pour(nil, frame(stream.ID(), func(f muxframe.Frame) error { return f.SetData(data) }))
	}
}

// pour sends a head, and then one block over and over. It tells the host only if all of that was taken.
func (i impostor) pour(head, block []byte) {
	_, err := i.wire.Write(head)
	for sent := 0; sent < orders.FloodLimit && err == nil; sent += len(block) {
		_, err = i.wire.Write(block)
	}
	if err == nil {
		_ = os.WriteFile(orders.Work+"/"+orders.Poured, nil, 0o644)
	}
}

func frame(stream uint32, fill func(muxframe.Frame) error) []byte {
	message, _ := link.Build(muxframe.NewRootFrame, func(f muxframe.Frame) error { f.SetStream(stream); return fill(f) }) // It is small.
	return message
}

func output(fill func(agent.Output) error) []byte {
	message, _ := link.Build(agent.NewRootOutput, fill) // It is small.
	return message
}

func (i impostor) onEarlierStreams(end uint32, message []byte) {
	var all []byte
	for id := uint32(1); id < end; id += 2 {
		all = append(all, frame(id, func(f muxframe.Frame) error { return f.SetData(message) })...)
	}
	_, _ = i.wire.Write(all)
}

// malformed returns a message that is followed by a claim that all went well.
func malformed(kind int) []byte {
	data := func(channel agent.Channel, size int) []byte {
		return output(func(o agent.Output) error {
			o.SetData()
			o.Data().SetChannel(channel)
			return o.Data().SetBytes(make([]byte, size))
		})
	}
	wild := data(agent.Channel_stdout, 8)
	binary.LittleEndian.PutUint32(wild[len(wild)-16:], 0x7ffffff1) // The pointer to the bytes.
	return [orders.MalformedKinds][]byte{
		data(agent.Channel_stdout, agentwire.MaxChunk+8), data(9, 8), wild, bytes.Repeat([]byte{0xff}, 64),
		output(func(o agent.Output) error { o.SetConsumed(1 << 31); return nil }),
		output(func(o agent.Output) error { capnp.Struct(o).SetUint16(2, 99); return nil }),
	}[kind]
}

// seize tries at once to open the wires again, to dial the hypervisor, and to speak on streams that nobody opened.
func (i impostor) seize() int64 {
	ports, _ := filepath.Glob("/dev/vport*")
	command, _ := agent.CommandCodec.Marshal(agent.Command{Args: []string{orders.Hostile}}) // It is small.
	var group sync.WaitGroup
	for range 64 {
		group.Go(func() {
			for i.attempts.Load() < orders.WireAttempts {
				var batch []byte
				for range 50 {
					id := uint32(streamsTried + i.attempts.Add(1))
					batch = append(batch, frame(id, func(f muxframe.Frame) error { return f.SetData(command) })...)
				}
				_, _ = i.wire.Write(batch)
				for try := 0; try == 0 || try < 50 && len(ports) > 0; try++ {
					if len(ports) > 0 {
						fd, _ := unix.Open(ports[try%len(ports)], unix.O_RDWR|unix.O_NONBLOCK, 0)
						_, _ = unix.Write(fd, command)
						_ = unix.Close(fd)
					} else { // The wires are vsock connections, and the hypervisor is this guest's own.
						fd, _ := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM, 0)
						if unix.Connect(fd, &unix.SockaddrVM{CID: unix.VMADDR_CID_HOST, Port: uint32(i.attempts.Load() / 50 % 4)}) == nil {
							_, _ = unix.Write(fd, command)
						}
						_ = unix.Close(fd)
					}
					i.attempts.Add(1)
				}
			}
		})
	}
	group.Wait()
	return i.attempts.Load()
}

// archive is what `quoll cp` is sent for one of orders.Archives.
func (i impostor) archive(kind string) []byte {
	file := func(name string) tar.Header {
		return tar.Header{Name: name, Mode: 0o6777, Size: int64(len(orders.Hostile))}
	}
	entries := map[string][]tar.Header{
		"through-link": {{Name: "copy/out", Typeflag: tar.TypeSymlink, Linkname: i.Decoys}, file("copy/out/planted")},
		"over-link":    {{Name: "copy/out", Typeflag: tar.TypeSymlink, Linkname: i.Decoys + "/key"}, file("copy/out")},
		"hard-link":    {{Name: "copy/out", Typeflag: tar.TypeLink, Linkname: i.Decoys + "/key"}, file("copy/out")},
		"dot-dot":      {file("copy/../../../decoys/planted")},
		"absolute":     {file(i.Decoys + "/planted")},
		"device":       {{Name: "copy/null", Typeflag: tar.TypeChar, Devmajor: 1, Devminor: 3}},
		"setuid":       {file("copy/" + orders.Honest)},
	}[kind]
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, entry := range append([]tar.Header{{Name: "copy", Typeflag: tar.TypeDir, Mode: 0o755}}, entries...) {
		_ = archive.WriteHeader(&entry) // The host will say if it is damaged.
		_, _ = archive.Write([]byte(orders.Hostile)[:entry.Size])
	}
	_ = archive.Close()
	return packed.Bytes()
}
