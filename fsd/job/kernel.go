package main

import (
	"errors"
	"io"

	"quoll/internal/ipc/jobwire"
	"quoll/internal/ipc/link"
	"quoll/internal/kernel"
	kernelunpack "quoll/internal/kernel/unpack"
	"quoll/schemas/job"
)

// unpackKernel serves the kernel request of job.capnp. It works in memory and touches no file.
func unpackKernel(stream io.ReadWriter) error {
	wire := link.NewWire(stream, jobwire.MaxMessage)
	_, source, err := receiveFile(wire, stream)
	if err != nil {
		return err
	}
	k, err := kernelunpack.Open(source)
	if err != nil {
		return err
	}
	description := job.Kernel{
		Release:      k.Release,
		Architecture: kernel.Architecture(k.Image),
		WantsModules: !k.HasModules,
	}
	if err := job.KernelCodec.Send(wire, description); err != nil {
		return err
	}
	files, err := receiveModuleFiles(wire, stream)
	if errors.Is(err, io.EOF) {
		return nil // The command does not want this kernel.
	}
	if err != nil {
		return err
	}
	k.AddModules(files)
	return sendKernelParts(wire, stream, k)
}

// receiveFile reads a File and its contents. The sender is the quoll command, which has bounded the size.
func receiveFile(wire *link.Wire, stream io.Reader) (name string, contents []byte, _ error) {
	file, err := job.FileCodec.Receive(wire)
	if err != nil {
		return "", nil, err
	}
	contents = make([]byte, file.Size)
	_, err = io.ReadFull(stream, contents)
	return file.Name, contents, err
}

func receiveModuleFiles(wire *link.Wire, stream io.Reader) (kernelunpack.Files, error) {
	files := kernelunpack.Files{}
	for {
		name, contents, err := receiveFile(wire, stream)
		if err != nil {
			return nil, err
		}
		if name == "" {
			return files, nil
		}
		files[name] = contents
	}
}

func sendKernelParts(wire *link.Wire, stream io.Writer, k *kernelunpack.Kernel) error {
	if driver := k.MissingDriver(); driver != "" {
		return job.KernelPartsCodec.Send(wire, job.KernelParts{MissingDriver: driver})
	}
	initramfs, err := k.Initramfs(nil)
	if err != nil {
		return err
	}
	modules, err := k.ModulesDisk()
	if err != nil {
		return err
	}
	sizes := job.KernelParts{
		InitramfsSize: int64(len(initramfs)),
		ModulesSize:   int64(len(modules)),
		ImageSize:     int64(len(k.Image)),
	}
	if err := job.KernelPartsCodec.Send(wire, sizes); err != nil {
		return err
	}
	for _, part := range [][]byte{initramfs, modules, k.Image} {
		if _, err := stream.Write(part); err != nil {
			return err
		}
	}
	return nil
}
