package qemu

import (
	"fmt"
	"time"

	"quoll/schemas/settings"
)

func readTSC() uint64

// emulatedClockArgs tells the guest how fast its TSC runs, which under emulation is as fast as the
// host's. Left to measure that against an emulated timer, the kernel often fails and then hangs.
func emulatedClockArgs(config settings.Vmmd) string {
	if config.Template == settings.Template_restore {
		return "" // That kernel has booted.
	}
	startTicks, start := sampleTSC()
	time.Sleep(5 * time.Millisecond)
	endTicks, end := sampleTSC()
	kHz := float64(endTicks-startTicks) / end.Sub(start).Seconds() / 1000
	return fmt.Sprintf(" tsc=reliable tsc_early_khz=%.0f", kHz)
}

// sampleTSC reads both clocks at one moment, keeping the sample that was least disturbed.
func sampleTSC() (ticks uint64, at time.Time) {
	tightest := ^uint64(0)
	for range 16 {
		before := readTSC()
		now := time.Now()
		if gap := readTSC() - before; gap < tightest {
			tightest = gap
			ticks = before + gap/2
			at = now
		}
	}
	return ticks, at
}
