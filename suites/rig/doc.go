// Package rig is what cases drive guests with: boots, snapshots, restores, the probe, the observer, and the
// checks that most cases share.
//
// A case usually takes a [Template], makes a clone with [Snapshot.Clone], and reads the guest with [Ask] or
// [VM.Look]. Its VMs are destroyed when it ends. Every function must be called on the case's own goroutine.
//
// # Ways to restore
//
// [Snapshot.Begin] starts a restore, which [VM.AwaitReady] or [VM.CheckRestored] waits for. [Snapshot.Restore],
// [Snapshot.Clone] and [Snapshot.Raw] are for one that must work, and [Snapshot.Attempt] for one that may fail.
//
// # Which requirement fails
//
// A function whose name starts with Check records checks of the case's current requirement (see
// [harness.T.About]), unless its comment names another. Any other function is for set-up: if the target fails
// it, it records a failed check of LIFE-5 and ends the case, which is then blocked, unless [VM.Stake] has made the
// guest's life a part of the case's own requirement. A function whose name starts
// with Try, and [Snapshot.Attempt], return the failure and leave the judgement to the case.
package rig
