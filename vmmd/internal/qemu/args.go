package qemu

import (
	"fmt"
	"slices"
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

// noCmpxchg16b keeps an emulated kernel from using that instruction, as its allocator would. After it,
// QEMU 7.2 can have an operand in place of the flags, and if an interrupt comes then, the kernel dies of a double
// fault. The CPU still has it, since programs that are built for x86-64-v2 do not start without.
const noCmpxchg16b = " clearcpuid=cx16"

// privateMemory keeps the guest's RAM out of KSM and out of core dumps.
const privateMemory = ",mem-merge=off,dump-guest-core=off"

// A board is the values of QEMU's -machine, -cpu and -append.
type board struct{ machine, cpu, kernelArgs string }

func chooseBoard(config settings.Vmmd) board {
	b := board{kernelArgs: hypervisor.KernelArgs(hypervisor.SerialConsole(config.Architecture))}
	if config.Hypervisor == settings.QEMU {
		b.kernelArgs += " " + agentwire.LargeFramesArgument
	}
	emulated := config.Accel == "tcg"
	if emulated {
		b.kernelArgs += " " + agentwire.EmulatedArgument
	}
	switch {
	case config.Architecture == "arm64" && emulated:
		// Real pointer authentication and wide vectors only slow the emulator.
		b.machine = "virt,gic-version=3,virtualization=off"
		b.cpu = "max,pauth-impdef=on,sve=off"
	case config.Architecture == "arm64":
		b.machine = "virt,gic-version=host,virtualization=off"
		b.cpu = "host"
	case emulated:
		// Five-level paging, the legacy timer and the claim of fast string moves only slow the emulator.
		b.machine = "microvm,pit=off,pic=off"
		b.cpu = "max,la57=off,erms=off,fsrm=off,vmx=off,svm=off"
		b.kernelArgs += noCmpxchg16b + emulatedClockArgs(config)
	default:
		b.machine = "microvm"
		b.cpu = "host,vmx=off,svm=off"
	}
	return b
}

// arguments starts QEMU paused. The wires are added once it has said which version it is.
func arguments(config settings.Vmmd) []string {
	fd := func(name string) int32 { return hypervisor.Descriptor(config, name) }
	b := chooseBoard(config)
	accel := config.Accel
	if accel == "tcg" {
		// With a thread for each CPU, QEMU 7.2 can run code that another CPU has just patched out,
		// and the kernel then dies of "Oops: int3".
		accel += ",thread=single"
	}
	args := []string{
		"-S", "-nodefaults", "-no-user-config", "-no-reboot",
		"-display", "none",
		"-machine", b.machine + privateMemory,
		"-global", "virtio-mmio.force-legacy=false",
		"-accel", accel,
		"-cpu", b.cpu,
		"-smp", fmt.Sprint(config.CPUs),
		"-m", fmt.Sprint(config.MemoryMiB),
		"-kernel", hypervisor.ProcPath(fd("kernel")),
		"-initrd", hypervisor.ProcPath(fd("initramfs")),
		"-append", b.kernelArgs,
		"-chardev", fmt.Sprint("socket,id=monitor,fd=", fd("monitor")),
		"-qmp", "chardev:monitor",
		"-chardev", fmt.Sprint("socket,id=console,fd=", fd("console")),
		"-serial", "chardev:console",
		"-device", "virtio-serial-device,max_ports=3",
		// QEMU cannot give back pages that it has mapped from a read-only file.
		"-device", fmt.Sprint("virtio-balloon-device,free-page-reporting=", !config.SharedRam),
	}
	args = append(args, nicArguments(config)...)
	for _, disk := range hypervisor.Disks(config) {
		args = append(args, diskArguments(config, disk)...)
	}
	window := hypervisor.Disk{Serial: agentwire.WindowSerial, Descriptor: fd(agentwire.WindowSerial)}
	return slices.Concat(args, diskArguments(config, window), templateArguments(config))
}

func nicArguments(config settings.Vmmd) []string {
	device := "virtio-net-device,id=nic,netdev=nic,mac=" + guestnet.GuestMAC
	for feature := range strings.FieldsSeq(nicFeaturesOff) {
		device += "," + feature + "=off"
	}
	if config.Hypervisor != settings.QEMUVhostUser {
		netdev := fmt.Sprint("stream,id=nic,server=off,addr.type=fd,addr.str=", hypervisor.Descriptor(config, "nic"))
		return []string{"-device", device, "-netdev", netdev}
	}
	return []string{
		"-device", device,
		"-object", fmt.Sprintf("memory-backend-memfd,id=ram,size=%dM,share=on,seal=off", config.MemoryMiB),
		"-machine", "memory-backend=ram",
		"-chardev", "socket,id=vhost,path=vhost",
		"-netdev", "vhost-user,id=nic,chardev=vhost",
	}
}

func diskArguments(config settings.Vmmd, disk hypervisor.Disk) []string {
	options := "discard=unmap"
	onWriteError := "stop"
	//guard:read-only-volumes-vmmd $ && !guardOffIsVolume($2)
	if disk.ReadOnly {
		options = "read-only=on"
		onWriteError = "report"
	}
	if disk.Serial == agentwire.WindowSerial {
		onWriteError = "report" // The guest then sends the data on the wire.
	}
	var args []string
	source := "driver=null-co,read-zeroes=on"
	if hasRealDisk(config, disk) {
		source = fmt.Sprintf("driver=file,filename=/dev/fdset/%d,locking=off,drop-cache=off", disk.Descriptor)
		args = []string{"-add-fd", fmt.Sprintf("fd=%d,set=%[1]d", disk.Descriptor)}
	}
	return append(args,
		"-blockdev", fmt.Sprintf("%s,node-name=%s,%s", source, disk.Serial, options),
		"-device", fmt.Sprintf("virtio-blk-device,drive=%s,serial=%[1]s,werror=%s", disk.Serial, onWriteError),
	)
}
