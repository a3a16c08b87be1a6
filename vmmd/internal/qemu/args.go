package qemu

import (
	"fmt"
	"strings"

	"quoll/internal/guestnet"
	"quoll/internal/ipc/agentwire"
	"quoll/schemas/settings"
	"quoll/vmmd/internal/hypervisor"
)

// nicFeaturesOff is every feature of virtio-net that is on by default, but for MAC and VERSION_1.
// A feature that a later QEMU adds is caught by checkNIC before the guest runs.
const nicFeaturesOff = `any_layout csum ctrl_guest_offloads ctrl_mac_addr ctrl_rx ctrl_rx_extra ctrl_vlan ctrl_vq
	event_idx gso guest_announce guest_csum guest_ecn guest_tso4 guest_tso6 guest_ufo host_ecn host_tso4 host_tso6
	host_ufo indirect_desc mrg_rxbuf notify_on_empty queue_reset status`

func nicDevice() string {
	return "virtio-net-device,id=nic,netdev=nic,mac=" + guestnet.GuestMAC + "," + strings.Join(strings.Fields(nicFeaturesOff), "=off,") + "=off"
}

// noWideExchange keeps an emulated kernel from using cmpxchg16b, as its allocator would. After that instruction
// QEMU 7.2 can have an operand in place of the flags, and if an interrupt comes then, the kernel dies of a double
// fault. The CPU still has it, since programs that are built for x86-64-v2 do not start without.
const noWideExchange = " clearcpuid=cx16"

// board returns the machine, its CPU and the kernel's arguments.
func board(machine settings.Vmmd) (kind, cpu, boot string) {
	const private = ",mem-merge=off,dump-guest-core=off"
	boot = hypervisor.KernelArgs(hypervisor.SerialConsole(machine.Architecture))
	if machine.Hypervisor == settings.QEMU {
		boot += " " + agentwire.LargeFramesArgument
	}
	switch emulated := machine.Accel == "tcg"; {
	case machine.Architecture == "arm64" && emulated:
		// Real pointer authentication and wide vectors only slow the emulator.
		return "virt,gic-version=3,virtualization=off" + private, "max,pauth-impdef=on,sve=off", boot
	case machine.Architecture == "arm64":
		return "virt,gic-version=host,virtualization=off" + private, "host", boot
	case emulated:
		// So do five-level paging, the legacy timer and the claim of fast string moves.
		return "microvm,pit=off,pic=off" + private, "max,la57=off,erms=off,fsrm=off,vmx=off,svm=off", boot + noWideExchange + emulatedClockArgs(machine)
	}
	return "microvm" + private, "host,vmx=off,svm=off", boot
}

// arguments starts QEMU paused. The wires are added once it has said which version it is.
func arguments(machine settings.Vmmd) []string {
	fd := func(name string) int32 { return hypervisor.Descriptor(machine, name) }
	kind, cpu, boot := board(machine)
	accel := machine.Accel
	if accel == "tcg" {
		// With a thread for each CPU, QEMU 7.2 can run code that another CPU has just patched out,
		// and the kernel then dies of "Oops: int3".
		accel += ",thread=single"
	}
	args := []string{
		"-S", "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none",
		"-machine", kind, "-global", "virtio-mmio.force-legacy=false", "-accel", accel, "-cpu", cpu,
		"-smp", fmt.Sprint(machine.CPUs), "-m", fmt.Sprint(machine.MemoryMiB),
		"-kernel", fmt.Sprint("/proc/self/fd/", fd("kernel")), "-initrd", fmt.Sprint("/proc/self/fd/", fd("initramfs")),
		"-append", boot,
		"-chardev", fmt.Sprint("socket,id=monitor,fd=", fd("monitor")), "-qmp", "chardev:monitor",
		"-chardev", fmt.Sprint("socket,id=console,fd=", fd("console")), "-serial", "chardev:console",
		"-device", "virtio-serial-device,max_ports=3",
		// QEMU cannot give back pages that it has mapped from a read-only file.
		"-device", fmt.Sprint("virtio-balloon-device,free-page-reporting=", !machine.SharedRam),
		"-device", nicDevice(),
	}
	if machine.Hypervisor == settings.QEMUVhostUser {
		args = append(args, "-object", fmt.Sprintf("memory-backend-memfd,id=ram,size=%dM,share=on,seal=off", machine.MemoryMiB), "-machine", "memory-backend=ram",
			"-chardev", "socket,id=vhost,path=vhost", "-netdev", "vhost-user,id=nic,chardev=vhost")
	} else {
		args = append(args, "-netdev", fmt.Sprint("socket,id=nic,fd=", fd("nic")))
	}
	for _, disk := range hypervisor.Disks(machine) {
		options, onWriteError := "discard=unmap", "stop"
		if disk.ReadOnly {
			options, onWriteError = "read-only=on", "report"
		}
		source := "driver=null-co,read-zeroes=on"
		if machine.Template != settings.Template_save {
			source = fmt.Sprintf("driver=file,filename=/dev/fdset/%d,locking=off,drop-cache=off", disk.Descriptor)
			args = append(args, "-add-fd", fmt.Sprintf("fd=%d,set=%[1]d", disk.Descriptor))
		}
		args = append(args, "-blockdev", fmt.Sprintf("%s,node-name=%s,%s", source, disk.Serial, options),
			"-device", fmt.Sprintf("virtio-blk-device,drive=%s,serial=%[1]s,werror=%s", disk.Serial, onWriteError))
	}
	return append(args, templateArguments(machine)...)
}
