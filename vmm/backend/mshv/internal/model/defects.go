package model

// Defect is a way in which a real host could differ from what the backend assumes.
type Defect string

// The defects.
const (
	NoDevice               Defect = "there is no device"
	RootOnly               Defect = "only root may open the device"
	RefusesFeatures        Defect = "the synthetic features are refused"
	NoCPUIDCall            Defect = "no hypercall reads CPUID"
	NoTSCRate              Defect = "the TSC's rate cannot be read"
	HasMPX                 Defect = "the XSAVE blob has room for MPX"
	NoAPICRateProperty     Defect = "the APIC's rate is only a register"
	NoSpeculationControl   Defect = "SPEC_CTRL is not a register"
	CannotPin              Defect = "memory cannot be pinned"
	ForgetsDebugRegisters  Defect = "writes to DR0 are dropped"
	ForgetsHalt            Defect = "a VP cannot be put to sleep"
	FreezeDoesNothing      Defect = "time runs while frozen"
	IgnoresSecondTSC       Defect = "writes to the TSC of VP 1 are dropped"
	IgnoresReferenceTime   Defect = "writes to the reference time are dropped"
	MisreportsTSCRate      Defect = "the TSC is faster than reported"
	ShortPortLength        Defect = "port exits have no instruction length"
	IgnoresSignals         Defect = "signals do not end a run"
	NamesWrongPage         Defect = "memory exits name the next page"
	IgnoresOverrides       Defect = "CPUID overrides do nothing"
	DeniesUnaccepted       Defect = "an interrupt that no APIC takes is an access error"
	ReportsHalt            Defect = "HLT is an exit"
	DropsInterrupts        Defect = "asserted interrupts are lost"
	IgnoresStartup         Defect = "start-up IPIs do nothing"
	CountsWhileFrozen      Defect = "the APIC counts while time is frozen"
	RestartsCountdown      Defect = "a restored countdown starts again"
	ForgetsSyntheticTimers Defect = "restored synthetic timers are not armed"
	StaleTSCPage           Defect = "the TSC page ignores writes to the reference time"
	WritesBesideMapping    Defect = "the guest writes to pages that are not the VMM's"
)
