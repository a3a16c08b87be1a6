//go:build linux

package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The registers of a virtio-mmio device, by offset.
const (
	driverFeatures       = 0x20
	driverFeaturesSelect = 0x24
	queueSelect          = 0x30
	queueSize            = 0x38
	queueReady           = 0x44
	queueNotify          = 0x50
	deviceStatus         = 0x70
	queueDescriptors     = 0x80 // The driver's and the device's areas follow, 16 bytes apart.
)

const (
	page       = 4096
	sendQueue  = 1
	readWrite  = unix.PROT_READ | unix.PROT_WRITE
	mmioDriver = "/sys/bus/platform/drivers/virtio-mmio"
)

// ring is the NIC's transmit queue, with one descriptor. Its pages hold that descriptor, the driver's area, the
// device's area, and a frame.
type ring struct {
	registers, memory []byte
	physical          [4]uint64
	sent              uint32
}

// transport returns the name of the device that carries the NIC.
func transport() string {
	device, _ := filepath.EvalSymlinks("/sys/class/net/eth0/device") // Then it is on no bus.
	return filepath.Base(filepath.Dir(device))
}

func onMMIO() bool {
	return unix.Access(mmioDriver+"/"+transport(), unix.F_OK) == nil && unix.Access("/dev/mem", unix.F_OK) == nil
}

func word(memory []byte, offset int) *uint32 { return (*uint32)(unsafe.Pointer(&memory[offset])) }

func (r *ring) set(register int, value uint32) {
	atomic.StoreUint32(word(r.registers, register), value)
}

// seizeNIC takes every device from the kernel, which maps no page that a driver has a part of.
func seizeNIC() (*ring, error) {
	listed, err := os.ReadFile("/proc/iomem")
	if err != nil {
		return nil, err
	}
	found := regexp.MustCompile(`([0-9a-f]+)-[0-9a-f]+ : ` + regexp.QuoteMeta(transport())).FindSubmatch(listed)
	if found == nil {
		return nil, errors.New("the NIC has no address")
	}
	base, _ := strconv.ParseInt(string(found[1]), 16, 64)
	bound, _ := os.ReadDir(mmioDriver)
	for _, device := range bound {
		_ = os.WriteFile(mmioDriver+"/unbind", []byte(device.Name()), 0) // Some entries are no devices.
	}
	mem, err := unix.Open("/dev/mem", unix.O_RDWR|unix.O_SYNC, 0)
	if err != nil {
		return nil, err
	}
	r := &ring{}
	if r.registers, err = unix.Mmap(mem, base&^(page-1), page, readWrite, unix.MAP_SHARED); err != nil {
		return nil, fmt.Errorf("mapping the NIC: %w", err)
	}
	r.registers = r.registers[base%page:]
	if err := r.allocate(); err != nil {
		return nil, err
	}
	r.startDevice()
	return r, nil
}

// startDevice resets the NIC, and gives it this ring.
func (r *ring) startDevice() {
	const acknowledged, featuresOK, driverOK = 3, 8, 4
	r.set(deviceStatus, 0)
	r.set(deviceStatus, acknowledged)
	// It accepts every offload, though none was offered, and VERSION_1.
	for half, features := range []uint32{0xffff &^ 0x8000, 1} {
		r.set(driverFeaturesSelect, uint32(half))
		r.set(driverFeatures, features)
	}
	r.set(deviceStatus, acknowledged|featuresOK)
	r.set(queueSelect, sendQueue)
	r.set(queueSize, 1)
	for i, address := range r.physical[:3] {
		r.set(queueDescriptors+16*i, uint32(address))
		r.set(queueDescriptors+16*i+4, uint32(address>>32))
	}
	r.set(queueReady, 1)
	r.set(deviceStatus, acknowledged|featuresOK|driverOK)
}

// allocate maps the pages, and finds their physical addresses.
func (r *ring) allocate() (err error) {
	const flags = unix.MAP_SHARED | unix.MAP_ANONYMOUS | unix.MAP_LOCKED | unix.MAP_POPULATE
	r.memory, err = unix.Mmap(-1, 0, len(r.physical)*page, readWrite, flags)
	if err != nil {
		return err
	}
	pages, err := os.Open("/proc/self/pagemap")
	if err != nil {
		return err
	}
	defer pages.Close()
	firstEntry := int64(uintptr(unsafe.Pointer(&r.memory[0])) / page * 8)
	err = binary.Read(io.NewSectionReader(pages, firstEntry, page), binary.LittleEndian, &r.physical)
	for i := range r.physical {
		r.physical[i] = r.physical[i] & (1<<55 - 1) * page
	}
	return err
}

// send waits until the device has taken the frame.
func (r *ring) send(h offloadHint, frame []byte) {
	size, _ := binary.Encode(r.memory[3*page:], binary.LittleEndian, h) // It fits.
	size += copy(r.memory[3*page+size:], frame)
	binary.LittleEndian.PutUint64(r.memory, r.physical[3])
	binary.LittleEndian.PutUint32(r.memory[8:], uint32(size))
	r.sent++
	const noInterrupt = 1
	atomic.StoreUint32(word(r.memory, page), r.sent<<16|noInterrupt)
	r.set(queueNotify, sendQueue)
	deadline := time.Now().Add(time.Second)
	for atomic.LoadUint32(word(r.memory, 2*page))>>16 != r.sent&0xffff && time.Now().Before(deadline) {
		time.Sleep(100 * time.Microsecond)
	}
}
