package main

import (
	"errors"
	"fmt"
	"io"

	"quoll/internal/ipc/jobwire"
	"quoll/internal/ipc/link"
	"quoll/internal/kernel"
	"quoll/internal/kernel/unpack"
	"quoll/schemas/fsdjob"
)

// unpackKernel serves the kernel request of fsdjob.capnp. It works in memory and touches no file.
// maxInput bounds all the files that it receives, together.
func unpackKernel(stream io.ReadWriter, maxInput int64) error {
	wire := link.NewWire(stream, jobwire.MaxMessage)
	input := fileReceiver{wire: wire, stream: stream, limit: maxInput}
	_, source, err := input.receive()
	if err != nil {
		return err
	}
	k, err := unpack.Open(source)
	if err != nil {
		return err
	}
	description := fsdjob.Kernel{
		Release:      k.Release,
		Architecture: kernel.Architecture(k.Image),
		WantsModules: !k.HasModules,
	}
	if err := fsdjob.KernelCodec.Send(wire, description); err != nil {
		return err
	}
	files, err := input.receiveAll()
	if errors.Is(err, io.EOF) {
		return nil // The command does not want this kernel.
	}
	if err != nil {
		return err
	}
	k.AddModules(files)
	return sendKernelParts(wire, stream, k)
}

// A fileReceiver reads Files and their contents, up to a limit on their names and contents together.
type fileReceiver struct {
	wire        *link.Wire
	stream      io.Reader
	limit, used int64
}

func (r *fileReceiver) receive() (name string, contents []byte, _ error) {
	file, err := fsdjob.FileCodec.Receive(r.wire)
	if err != nil {
		return "", nil, err
	}
	r.used += int64(len(file.Name))
	if file.Size < 0 || file.Size > r.limit-r.used {
		return "", nil, fmt.Errorf("the kernel and its modules take over %d MiB", r.limit>>20)
	}
	r.used += file.Size
	contents = make([]byte, file.Size)
	_, err = io.ReadFull(r.stream, contents)
	return file.Name, contents, err
}

// receiveAll reads up to the File that has no name.
func (r *fileReceiver) receiveAll() (unpack.Files, error) {
	files := unpack.Files{}
	for {
		name, contents, err := r.receive()
		if err != nil {
			return nil, err
		}
		if name == "" {
			return files, nil
		}
		files[name] = contents
	}
}

func sendKernelParts(wire *link.Wire, stream io.Writer, k *unpack.Kernel) error {
	if driver := k.MissingDriver(); driver != "" {
		return fsdjob.KernelPartsCodec.Send(wire, fsdjob.KernelParts{MissingDriver: driver})
	}
	initramfs, err := k.Initramfs(nil)
	if err != nil {
		return err
	}
	modules, err := k.ModulesDisk()
	if err != nil {
		return err
	}
	sizes := fsdjob.KernelParts{
		InitramfsSize: int64(len(initramfs)),
		ModulesSize:   int64(len(modules)),
		ImageSize:     int64(len(k.Image)),
	}
	if err := fsdjob.KernelPartsCodec.Send(wire, sizes); err != nil {
		return err
	}
	for _, part := range [][]byte{initramfs, modules, k.Image} {
		if _, err := stream.Write(part); err != nil {
			return err
		}
	}
	return nil
}
