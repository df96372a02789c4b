"""For each code: the lesson, the remedy in PyTorch, and the remedy in TensorFlow."""

REMEDIES = {
    "empty": (
        "03",
        "Check the split, any filter, and drop_last=True with fewer rows than batch_size.",
        "Check the split, any filter or skip, and drop_remainder=True with too few rows.",
    ),
    "one-shot": (
        "07",
        "Keep the DataLoader itself, not iter(loader), or make a new generator for each epoch.",
        "Give from_generator a function that makes a new generator each time it is called.",
    ),
    "unbatched": (
        "03",
        "Wrap the dataset in a DataLoader with a batch_size and a padding collator.",
        "Add .padded_batch(n) to the pipeline.",
    ),
    "padding-waste": (
        "02",
        "Tokenize without padding, and pad each batch with DataCollatorWithPadding.",
        "Tokenize without padding, and use .padded_batch(n) without padded_shapes.",
    ),
    "missing-mask": (
        "01",
        "Keep the attention_mask column, and call model(**batch).",
        "Keep the tokenizer's attention mask in the features, as padding_mask.",
    ),
    "wrong-mask": (
        "01",
        "Pad the ids with the tokenizer's pad id and the mask with 0, as tokenizer.pad does.",
        "Make the mask before padded_batch, and pad the mask with 0 and the ids with the pad id.",
    ),
    "labels-on-padding": (
        "08",
        "Pad the labels with -100, as DataCollatorForTokenClassification does.",
        "Give padding a sample weight of 0, with the reduction mean_with_sample_weight.",
    ),
    "label-range": (
        "05",
        "Number the labels from 0, and set num_labels from the data. GLUE's test labels are -1.",
        "Number the labels from 0, and set num_classes from the data. GLUE's test labels are -1.",
    ),
    "frozen-order": (
        "03",
        "Use shuffle=True, do not reseed for each pass, and do not keep batches in a list.",
        "Put .shuffle(n) after .cache(), and leave reshuffle_each_iteration on.",
    ),
    "frozen-batches": (
        "03",
        "Shuffle the rows before they are grouped; for buckets, plan each epoch afresh.",
        "Put .shuffle(n) before the step that batches.",
    ),
    "sorted-labels": (
        "03",
        "Use shuffle=True. For a stream, shuffle the files once and enlarge the buffer.",
        "Make the shuffle buffer as large as the data, or shuffle the file once.",
    ),
    "repeated-examples": (
        "12",
        "Split an IterableDataset between workers with get_worker_info. Repeating the data on "
        "purpose, as .repeat(n) does, is harmless.",
        "Look for data that was joined or interleaved twice. If it comes from .repeat(n), it is "
        "harmless.",
    ),
    "split-leak": (
        "03",
        "Remove duplicates, split once, and only then shuffle or oversample.",
        "Split once, before any .shuffle(n): take and skip after it make a new split each pass.",
    ),
    "frozen-masks": (
        "07",
        "Mask in the collator, not in Dataset.map, and do not reseed it for each pass.",
        "Mask after .cache(), with new random numbers in each pass.",
    ),
    "special-targets": (
        "07",
        "Leave special tokens out when choosing targets, as DataCollatorForLanguageModeling does.",
        "Leave special tokens out of mask_positions, and give its padding a weight of 0.",
    ),
    "packing-leak": (
        "11",
        "Pass a 4-D additive mask: 0 within an example and the lowest float across examples.",
        "keras-hub's BERT takes no mask for pairs of tokens. Use buckets instead of packing.",
    ),
}
