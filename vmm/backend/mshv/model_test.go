package mshv

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/vmm/backend/mshv/internal/model"
)

// The other tests pass only if the model stays silent, so this one shows that it can speak.
func TestModelEnforcesItsRules(t *testing.T) {
	raw := func(c *channel, r request, args any) error {
		_, err := c.ioctl(r, args)
		return err
	}
	for violation, misuse := range map[string]func(*guest) error{
		"wrong side of INITIALIZE":  func(g *guest) error { return g.setProperty(propertySyntheticFeatures, 0) },
		"reference time is written": func(g *guest) error { return g.SetReferenceTime(startTime) },
		"on a VP's descriptor":      func(g *guest) error { return g.vps[0].setProperty(propertyTimeFreeze, 1) },
		"wrong descriptor":          func(g *guest) error { return raw(g.channel, getVPState, &vpStateArgs{}) },
		"belongs to the driver":     func(g *guest) error { return g.vps[0].set(assign(0, 1)) },
		"has a status": func(g *guest) error {
			return raw(g.channel, rootHypercall, &hypercallArgs{Code: uint16(callGetProperty), Status: 1})
		},
		"bytes in and": func(g *guest) error {
			_, err := g.call(callSetProperty, 0, nil, propertyTimeFreeze, uint64(1))
			return err
		},
		"aligned pages": func(g *guest) error {
			return raw(g.vps[0].channel, getVPState, &vpStateArgs{Size: pageSize, Buffer: addressOf(g.memory[8:])})
		},
		"unaligned": func(g *guest) error {
			return raw(g.channel, setGuestMemory, &memoryRegionArgs{Size: pageSize, HostAddress: addressOf(g.memory[8:]), Flags: 3})
		},
		"runs while time is frozen": func(g *guest) error {
			require.NoError(t, g.FreezeTime())
			return g.start(0, time.Minute).wait()
		},
		"would block on the lock": func(g *guest) error {
			waiting := g.start(1, time.Minute)
			driver := g.driver.(*model.Driver)
			require.Eventually(t, func() bool { return driver.Running() == 1 }, time.Minute, time.Millisecond)
			defer waiting.bus.stop()
			_, err := g.vps[1].getOne(regRIP)
			return err
		},
	} {
		driver := model.New()
		require.Error(t, misuse(bootOn(t, driver)), violation)
		require.Len(t, driver.Violations(), 1, violation)
		require.Contains(t, driver.Violations()[0], violation)
	}
}
