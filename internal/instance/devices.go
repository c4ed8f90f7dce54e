package instance

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"runtime"
	"slices"

	"thimble/internal/backend"
	"thimble/internal/config"
	"thimble/internal/doctor"
	"thimble/internal/fit"
	"thimble/internal/hardware"
	"thimble/internal/offheap"
	"thimble/internal/run"
)

// OpenCards opens those that the flags allow, and that pass the checks for the needs.
func OpenCards(ctx context.Context, d config.Devices, needs doctor.Needs) (hardware.Cards, error) {
	if cardsOff(d) {
		if idle := d.IdleWithoutCards(); idle != "" {
			slog.Warn("the flags turn the cards off, so " + idle)
		}
		return nil, nil
	}
	return hardware.Open(ctx, hardware.Want{Names: d.Names, IdleFlags: d.IdleWithoutCards(), Needs: needs})
}

func cardsOff(d config.Devices) bool {
	noLayers := d.GPULayers != nil && *d.GPULayers == 0 && len(d.Overrides) == 0
	return d.NoCards || noLayers && len(d.Names) == 0
}

// Describe lists the cards and then the host, as the planner takes them.
func Describe(cards hardware.Cards, host backend.Description) (all []backend.Description) {
	for _, card := range cards {
		all = append(all, card.Describe())
	}
	return append(all, host)
}

// keepUsed closes the cards that a choice leaves out, and gives the devices of its plan.
func (p *Parts) keepUsed(choice *fit.Choice) (devices []backend.Device, err error) {
	for i, card := range p.cards {
		if !slices.Contains(choice.Used, i) {
			err = errors.Join(err, card.Close())
		}
	}
	for _, i := range choice.Used[:len(choice.Used)-1] {
		devices = append(devices, p.cards[i])
	}
	return append(devices, p.CPU), err
}

func announce(ctx context.Context, choice *fit.Choice) {
	for _, note := range choice.Notes {
		slog.Info(note)
	}
	for _, warning := range choice.Warnings {
		slog.Warn(warning)
	}
	if choice.Plan.HasCards() && slog.Default().Enabled(ctx, slog.LevelInfo) {
		choice.Report().Print(os.Stderr)
	}
}

// lockBytes leaves the system a part of the RAM that it can still page out.
func lockBytes() int {
	total, _ := offheap.SystemMemory()
	if runtime.GOOS == "windows" { // which gives cards half of the RAM for all their needs
		return total * 2 / 5
	}
	return total * 4 / 5
}

// DeviceStatus is the plan's memory by use, and how the expert caches fare now.
type DeviceStatus struct {
	fit.Report
	Experts run.ExpertStatus
}

// Devices may be called from any goroutine.
func (p *Parts) Devices() DeviceStatus { return DeviceStatus{p.report, p.Experts()} }
