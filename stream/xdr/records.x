// The bodies of the record stream. Types that are not defined here are stellar-sdk's.

struct LedgerOpenMeta {
    ExtensionPoint ext;
    uint32 ledgerSeq;
    Hash previousLedgerHash;
    TimePoint closeTime;
    uint32 ledgerVersion;  // the protocol that the transactions apply under
    uint32 txCount;
};

struct TransactionResultMetaV2 {
    ExtensionPoint ext;
    TransactionEnvelope tx;
    TransactionResult result;
    int64* baseFee;  // absent if the set gave no discount, or is a legacy one
    LedgerEntryChanges feeProcessing;
    TransactionMeta txApplyProcessing;
    LedgerEntryChanges postTxApplyFeeProcessing;
};

// The tx set, with the position of its TX record in place of each envelope.
struct TxSetMeta {
    ExtensionPoint ext;
    union switch (int v) {
    case 0: uint32 positions<>;
    case 1: PhaseLayout phases<>;
    } layout;
};

union PhaseLayout switch (int v) {
case 0: ComponentLayout components<>;
case 1: struct { int64* baseFee; StageLayout stages<>; } parallel;
};

union ComponentLayout switch (TxSetComponentType type) {
case TXSET_COMP_TXS_MAYBE_DISCOUNTED_FEE: struct { int64* baseFee; uint32 positions<>; } txs;
};

typedef ClusterLayout StageLayout<>;
typedef uint32 ClusterLayout<>;

struct UpgradeEntryMetaV2 {
    ExtensionPoint ext;
    LedgerUpgrade upgrade;
    LedgerEntryChanges changes;
};

struct EvictionMeta {
    ExtensionPoint ext;
    LedgerKey evictedKeys<>;
};

// What a LedgerCloseMeta holds and the other records don't.
struct LegacyMeta {
    ExtensionPoint ext;
    int version;       // of the LedgerCloseMeta union
    bool hasWriteFee;  // whether its ext was V1
    SCPHistoryEntry scpInfo<>;
};

struct LedgerCompletionMeta {
    ExtensionPoint ext;
    LedgerHeader ledgerHeader;
    uint64 totalByteSizeOfLiveSorobanState;
    int64 sorobanFeeWrite1KB;
};

typedef string NetworkPassphrase<>;
typedef uint32 SubscribeFirstLedger;

struct GoodbyeMeta {
    int reason;
    string message<>;
};

struct HeldMeta {
    uint32 first;
    uint32 last;
};
