package main

import (
	"errors"
	"net"
	"os"

	"github.com/Code-Hex/vz/v3"

	"quoll/internal/guestnet"
	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/settings"
	"quoll/vmmd/internal/hypervisor"
)

// configure leaves the platform as the framework makes it, with no nested virtualization.
func configure(config settings.Vmmd, nic, console *os.File) (*vz.VirtualMachineConfiguration, error) {
	kernel, kernelErr := link.PathOf(int(hypervisor.Descriptor(config, "kernel")))
	initramfs, initramfsErr := link.PathOf(int(hypervisor.Descriptor(config, "initramfs")))
	if err := errors.Join(kernelErr, initramfsErr); err != nil {
		return nil, err
	}
	commandLine := hypervisor.KernelArgs("hvc0") + " " + agentwire.VsockArgument
	loader, err := vz.NewLinuxBootLoader(kernel, vz.WithInitrd(initramfs), vz.WithCommandLine(commandLine))
	if err != nil {
		return nil, err
	}
	c, err := vz.NewVirtualMachineConfiguration(loader, uint(config.CPUs), uint64(config.MemoryMiB)<<20)
	if err != nil {
		return nil, err
	}
	entropy, entropyErr := vz.NewVirtioEntropyDeviceConfiguration()
	wires, wiresErr := vz.NewVirtioSocketDeviceConfiguration()
	if err := errors.Join(entropyErr, wiresErr); err != nil {
		return nil, err
	}
	if err := addDisks(c, hypervisor.Disks(config)); err != nil {
		return nil, err
	}
	if err := addNIC(c, nic); err != nil {
		return nil, err
	}
	if err := addConsole(c, console); err != nil {
		return nil, err
	}
	c.SetEntropyDevicesVirtualMachineConfiguration([]*vz.VirtioEntropyDeviceConfiguration{entropy})
	c.SetSocketDevicesVirtualMachineConfiguration([]vz.SocketDeviceConfiguration{wires})
	_, err = c.Validate()
	return c, err
}

func addDisks(c *vz.VirtualMachineConfiguration, disks []hypervisor.Disk) error {
	var devices []vz.StorageDeviceConfiguration
	for _, disk := range disks {
		path, err := link.PathOf(int(disk.Descriptor))
		if err != nil {
			return err
		}
		// Uncached disks are reported to corrupt Linux guests' file systems. Only a full sync outlasts a power cut.
		file, err := vz.NewDiskImageStorageDeviceAttachmentWithCacheAndSync(path, disk.ReadOnly,
			vz.DiskImageCachingModeCached, vz.DiskImageSynchronizationModeFull)
		if err != nil {
			return err
		}
		device, err := vz.NewVirtioBlockDeviceConfiguration(file)
		if err != nil {
			return err
		}
		if err := device.SetBlockDeviceIdentifier(disk.Serial); err != nil {
			return err
		}
		devices = append(devices, device)
	}
	c.SetStorageDevicesVirtualMachineConfiguration(devices)
	return nil
}

// addNIC cannot choose the NIC's features. Whatever they are, netd gets plain frames.
func addNIC(c *vz.VirtualMachineConfiguration, socket *os.File) error {
	address, _ := net.ParseMAC(guestnet.GuestMAC) // The constant is well formed.
	mac, macErr := vz.NewMACAddress(address)
	frames, err := vz.NewFileHandleNetworkDeviceAttachment(socket)
	if err := errors.Join(macErr, err); err != nil {
		return err
	}
	device, err := vz.NewVirtioNetworkDeviceConfiguration(frames)
	if err != nil {
		return err
	}
	device.SetMACAddress(mac)
	c.SetNetworkDevicesVirtualMachineConfiguration([]*vz.VirtioNetworkDeviceConfiguration{device})
	return nil
}

func addConsole(c *vz.VirtualMachineConfiguration, output *os.File) error {
	input, neverWritten, err := os.Pipe()
	if err != nil {
		return err
	}
	attached = append(attached, input, neverWritten)
	files, err := vz.NewFileHandleSerialPortAttachment(input, output)
	if err != nil {
		return err
	}
	port, err := vz.NewVirtioConsoleDeviceSerialPortConfiguration(files)
	if err != nil {
		return err
	}
	c.SetSerialPortsVirtualMachineConfiguration([]*vz.VirtioConsoleDeviceSerialPortConfiguration{port})
	return nil
}
