package qemu

import (
	"fmt"
	"slices"
	"strings"

	"quoll/schemas/agent"
	"quoll/schemas/settings"
)

// nicFeaturesOff is every feature of virtio-net that is on by default, but for MAC and VERSION_1.
// A feature that a later QEMU adds is caught by checkNIC before the guest runs.
const nicFeaturesOff = `any_layout csum ctrl_guest_offloads ctrl_mac_addr ctrl_rx ctrl_rx_extra ctrl_vlan ctrl_vq
	event_idx gso guest_announce guest_csum guest_ecn guest_tso4 guest_tso6 guest_ufo host_ecn host_tso4 host_tso6
	host_ufo indirect_desc mrg_rxbuf notify_on_empty queue_reset status`

// A panic resets the machine at once, and a reset ends it.
const kernelArgs = "console=ttyS0 quiet loglevel=3 panic=-1 reboot=t no_timer_check cryptomgr.notests"

func nicDevice() string {
	return "virtio-net-device,id=nic,netdev=nic,mac=" + agent.GuestMAC + "," + strings.Join(strings.Fields(nicFeaturesOff), "=off,") + "=off"
}

// arguments starts QEMU paused. The wires are added once it has said which version it is.
func arguments(machine settings.Vmmd) []string {
	fd := map[string]int32{}
	for _, d := range machine.Descriptors {
		fd[d.Name] = d.Number
	}
	disk := func(name string, readOnly bool) []string {
		options := "discard=unmap"
		if readOnly {
			options = "read-only=on"
		}
		return []string{
			"-add-fd", fmt.Sprintf("fd=%d,set=%[1]d", fd[name]),
			"-blockdev", fmt.Sprintf("driver=file,node-name=%s,filename=/dev/fdset/%d,locking=off,%s", name, fd[name], options),
			"-device", fmt.Sprintf("virtio-blk-device,drive=%s,serial=%[1]s,werror=report", name),
		}
	}
	accel, board, cpu, boot := machine.Accel, "microvm,mem-merge=off,dump-guest-core=off", "host", kernelArgs
	if machine.Accel == "tcg" {
		// With a thread for each CPU, QEMU 7.2 can run code that another CPU has just patched out,
		// and the kernel then dies of "Oops: int3".
		accel += ",thread=single"
		// Five-level paging, the legacy timer and the claim of fast string moves only slow the emulator.
		board, cpu, boot = board+",pit=off,pic=off", "max,la57=off,erms=off,fsrm=off", boot+emulatedClockArgs()
	}
	args := []string{
		"-S", "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none",
		"-machine", board, "-global", "virtio-mmio.force-legacy=false",
		"-accel", accel, "-cpu", cpu + ",vmx=off,svm=off",
		"-smp", fmt.Sprint(machine.CPUs), "-m", fmt.Sprint(machine.MemoryMiB),
		"-kernel", fmt.Sprint("/proc/self/fd/", fd["kernel"]), "-initrd", fmt.Sprint("/proc/self/fd/", fd["initramfs"]),
		"-append", boot,
		"-chardev", fmt.Sprint("socket,id=monitor,fd=", fd["monitor"]), "-mon", "chardev=monitor,mode=control",
		"-chardev", fmt.Sprint("socket,id=console,fd=", fd["console"]), "-serial", "chardev:console",
		"-device", "virtio-serial-device,max_ports=3",
		"-device", "virtio-balloon-device,free-page-reporting=on",
		"-netdev", fmt.Sprint("socket,id=nic,fd=", fd["nic"]), "-device", nicDevice(),
	}
	for i, readOnly := range machine.VolumesReadOnly {
		fd[agent.VolumeSerial(i)] = fd["volume"] + int32(i)
		args = append(args, disk(agent.VolumeSerial(i), readOnly)...)
	}
	return slices.Concat(args, disk(agent.ImageSerial, true), disk(agent.DiskSerial, false), disk(agent.ModulesSerial, true))
}
