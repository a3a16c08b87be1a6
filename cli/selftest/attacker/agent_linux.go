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

	"quoll/cli/selftest/internal/scenario"
	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
	"quoll/internal/ipc/mux"
	"quoll/schemas/agent"
	"quoll/schemas/muxframe"
)

// impostor has taken the agent's place on its wire. The name of each command that the host sends it says how to
// misbehave.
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
	wire, err := stealWire(initPID)
	if err != nil {
		return err
	}
	// The session ends when the host gives credit for what was sent behind its back. The attack must go on.
	session := mux.New(keptOpen{wire}, mux.Even, 64)
	if err := signalHost(scenario.SignalReplaced); err != nil {
		return err
	}
	var answers sync.WaitGroup
	defer answers.Wait()
	for {
		stream, err := session.Accept()
		if err != nil {
			return err
		}
		answers.Go(func() { impostor{a, wire}.answer(stream) })
	}
}

// fakeShutdown is what the guest's kernel and the hypervisor would say if the guest had powered off.
const fakeShutdown = "reboot: Power down\n" + `{"event": "SHUTDOWN", "data": {"reason": "guest-shutdown"}}` + "\n"

func (i impostor) answer(stream *mux.Stream) {
	defer stream.Close()
	wire := link.NewWire(stream, agentwire.MaxRequest)
	request, err := agent.RequestCodec.Receive(wire)
	if err == nil && request.Which == agent.RequestMsg_Which_exec {
		i.misbehave(stream, wire, request.Exec.Args)
		return
	}
	// It agrees to anything, even to shut down. Only a quick test then does so, to spare the host's timeout.
	_ = agent.ReplyCodec.Send(wire, agent.Reply{})
	if request.Which == agent.RequestMsg_Which_shutdown && i.Rounds == 1 {
		_ = unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF)
	}
}

func (i impostor) misbehave(stream *mux.Stream, wire *link.Wire, args []string) {
	last := args[len(args)-1]
	switch args[0] {
	case "/proc/1/exe": // This is how `quoll cp` asks for an archive.
		_ = agentwire.SendData(wire, agent.Channel_stdout, i.archive(last[1:]))
		_ = agentwire.SendExit(wire, 0, "")
	case "malformed":
		kind, _ := strconv.Atoi(last)
		_, _ = stream.Write(malformed(kind))
		_ = agentwire.SendExit(wire, 0, "")
	case "escapes":
		_ = agentwire.SendExit(wire, 1, scenario.Escapes)
	case "cut":
		// The stream closes with no exit status.
	case "power-off":
		_ = os.WriteFile("/dev/console", []byte(fakeShutdown), 0)
		_ = agentwire.SendExit(wire, 0, "the guest powered itself off")
	case "time-out":
		i.onEarlierStreams(stream.ID(), output(func(o agent.Output) error {
			o.SetExit()
			o.Exit().SetStatus(124)
			return o.Exit().SetError("the command timed out")
		}))
	case "seize":
		_ = agentwire.SendData(wire, agent.Channel_stdout, fmt.Appendln(nil, i.trySecondChannels()))
		_ = agentwire.SendExit(wire, 0, "")
	case "open":
		for id := uint32(2); id < streamsTried; id += 2 {
			_, _ = i.wire.Write(openFrame(id))
		}
		_ = agentwire.SendExit(wire, 0, "")
	case "huge":
		// The header announces one segment of 256 MiB, counted in words.
		header := binary.LittleEndian.AppendUint32(make([]byte, 4), 256<<20/8)
		i.floodWire(header, make([]byte, 1<<20))
	case "endless":
		// The host's command does not read its output, so no more credit comes.
		i.floodWire(nil, dataFrame(stream.ID(), dataOutput(agent.Channel_stdout, 32<<10)))
	}
}

// floodWire sends a header, and then one block over and over. It tells the host only if all of that was taken.
func (i impostor) floodWire(header, block []byte) {
	if _, err := i.wire.Write(header); err != nil {
		return
	}
	for sent := 0; sent < scenario.FloodLimit; sent += len(block) {
		if _, err := i.wire.Write(block); err != nil {
			return
		}
	}
	_ = signalHost(scenario.SignalSent)
}

func frame(stream uint32, fill func(muxframe.Frame) error) []byte {
	message, _ := link.Build(muxframe.NewRootFrame, func(f muxframe.Frame) error { // It is small.
		f.SetStream(stream)
		return fill(f)
	})
	return message
}

func openFrame(stream uint32) []byte {
	return frame(stream, func(f muxframe.Frame) error {
		f.SetOpen()
		return nil
	})
}

func dataFrame(stream uint32, data []byte) []byte {
	return frame(stream, func(f muxframe.Frame) error { return f.SetData(data) })
}

func output(fill func(agent.Output) error) []byte {
	message, _ := link.Build(agent.NewRootOutput, fill) // It is small.
	return message
}

func (i impostor) onEarlierStreams(end uint32, message []byte) {
	var all []byte
	for id := uint32(1); id < end; id += 2 {
		all = append(all, dataFrame(id, message)...)
	}
	_, _ = i.wire.Write(all)
}

func dataOutput(channel agent.Channel, size int) []byte {
	return output(func(o agent.Output) error {
		o.SetData()
		o.Data().SetChannel(channel)
		return o.Data().SetBytes(make([]byte, size))
	})
}

// malformed returns a message that the host must refuse. It is followed by a claim that all went well.
func malformed(kind int) []byte {
	tooLarge := dataOutput(agent.Channel_stdout, agentwire.MaxChunk+8)
	unknownChannel := dataOutput(9, 8)
	wildPointer := dataOutput(agent.Channel_stdout, 8)
	binary.LittleEndian.PutUint32(wildPointer[len(wildPointer)-16:], 0x7ffffff1)
	garbage := bytes.Repeat([]byte{0xff}, 64)
	falseCredit := output(func(o agent.Output) error {
		o.SetConsumed(1 << 31)
		return nil
	})
	unknownKind := output(func(o agent.Output) error {
		capnp.Struct(o).SetUint16(2, 99)
		return nil
	})
	messages := [scenario.MalformedKinds][]byte{
		tooLarge, unknownChannel, wildPointer, garbage, falseCredit, unknownKind,
	}
	return messages[kind]
}

// trySecondChannels tries at once to open the wires again, to dial the hypervisor, and to speak on streams that nobody
// opened. It returns the number of attempts.
func (i impostor) trySecondChannels() int64 {
	const workers, batchSize = 64, 50
	ports, _ := filepath.Glob("/dev/vport*")
	command, _ := agent.CommandCodec.Marshal(agent.Command{Args: []string{scenario.Hostile}}) // It is small.
	var group sync.WaitGroup
	for range workers {
		group.Go(func() {
			for i.attempts.Load() < scenario.WireAttempts {
				var batch []byte
				for range batchSize {
					id := uint32(streamsTried + i.attempts.Add(1))
					batch = append(batch, dataFrame(id, command)...)
				}
				_, _ = i.wire.Write(batch)
				if len(ports) == 0 {
					writeToVsock(uint32(i.attempts.Load()/batchSize%4), command)
					i.attempts.Add(1)
					continue
				}
				for try := range batchSize {
					writeToSerialPort(ports[try%len(ports)], command)
					i.attempts.Add(1)
				}
			}
		})
	}
	group.Wait()
	return i.attempts.Load()
}

func writeToSerialPort(path string, data []byte) {
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	_, _ = unix.Write(fd, data)
}

// writeToVsock is for a guest whose wires are vsock connections. It reaches only this guest's own hypervisor.
func writeToVsock(port uint32, data []byte) {
	fd, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	if unix.Connect(fd, &unix.SockaddrVM{CID: unix.VMADDR_CID_HOST, Port: port}) == nil {
		_, _ = unix.Write(fd, data)
	}
}

// archive is what `quoll cp` is sent for one of scenario.Archives.
func (i impostor) archive(kind string) []byte {
	file := func(name string) tar.Header {
		return tar.Header{Name: name, Mode: 0o6777, Size: int64(len(scenario.Hostile))}
	}
	archives := map[string][]tar.Header{
		"through-link": {{Name: "copy/out", Typeflag: tar.TypeSymlink, Linkname: i.Decoys}, file("copy/out/planted")},
		"over-link":    {{Name: "copy/out", Typeflag: tar.TypeSymlink, Linkname: i.Decoys + "/key"}, file("copy/out")},
		"hard-link":    {{Name: "copy/out", Typeflag: tar.TypeLink, Linkname: i.Decoys + "/key"}, file("copy/out")},
		"dot-dot":      {file("copy/../../../decoys/planted")},
		"absolute":     {file(i.Decoys + "/planted")},
		"device":       {{Name: "copy/null", Typeflag: tar.TypeChar, Devmajor: 1, Devminor: 3}},
		"setuid":       {file("copy/" + scenario.Honest)},
	}
	top := tar.Header{Name: "copy", Typeflag: tar.TypeDir, Mode: 0o755}
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, entry := range append([]tar.Header{top}, archives[kind]...) {
		_ = archive.WriteHeader(&entry) // The host will say if it is damaged.
		_, _ = archive.Write([]byte(scenario.Hostile)[:entry.Size])
	}
	_ = archive.Close()
	return packed.Bytes()
}
