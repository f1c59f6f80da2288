"""Write the generated accounts and transfers of docs/fraud-tutorial.md. No real data is involved.

Usage: python examples/generate_accounts.py

`bank/` has the accounts with a known outcome. `bank-today/` adds newer ones that have none yet.
"""

from pathlib import Path

import numpy as np
import pandas as pd

ACCOUNT_COUNT = 4000
NEW_ACCOUNT_COUNT = 200
FRAUD_RATE = 0.04
COLLECTOR_RATE = 0.02
TRANSFERS_PER_ACCOUNT = 4


def generate_tables(seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return accounts in the order of their opening, and transfers to earlier accounts.

    Fraudulent accounts rarely pay each other. They pay a few collector accounts, which are not
    labeled as fraud, so the graph is heterophilous.
    """
    rng = np.random.default_rng(seed)
    count = ACCOUNT_COUNT + NEW_ACCOUNT_COUNT
    is_fraud = rng.random(count) < FRAUD_RATE
    is_collector = ~is_fraud & (rng.random(count) < COLLECTOR_RATE)
    is_collector[0], is_fraud[0] = True, False
    days = np.arange(count) * 366 // ACCOUNT_COUNT
    ages = rng.normal(42 - 8 * is_fraud, 12).clip(18).round()
    accounts = pd.DataFrame(
        {
            "account": [f"A{number}" for number in 100_000 + rng.permutation(count)],
            "opened": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"),
            "channel": np.where(rng.random(count) < 0.4 + 0.3 * is_fraud, "app", "branch"),
            "country": rng.choice(["DE", "FR", "NO", "PL"], count),
            "age": pd.array(np.where(rng.random(count) < 0.1, np.nan, ages), "Int64"),
            "deposit": rng.lognormal(5 + 1.5 * is_fraud + 3 * is_collector, 2).round(2),
            "outcome": np.where(is_fraud, "fraud", "ok"),
        }
    )
    payers = np.arange(1, count).repeat(TRANSFERS_PER_ACCOUNT)
    collectors = np.flatnonzero(is_collector)
    earlier_collectors = collectors[rng.integers(np.searchsorted(collectors, payers))]
    pays_collector = rng.random(len(payers)) < np.where(is_fraud[payers], 0.5, 0.03)
    payees = np.where(pays_collector, earlier_collectors, rng.integers(payers))
    ids = accounts["account"].to_numpy()
    return accounts, pd.DataFrame({"payer": ids[payers], "payee": ids[payees]})


def write_tables(directory: Path, accounts: pd.DataFrame, transfers: pd.DataFrame) -> None:
    directory.mkdir(exist_ok=True)
    accounts.to_csv(directory / "accounts.csv", index=False)
    is_listed = transfers["payer"].isin(accounts["account"])
    transfers[is_listed].to_csv(directory / "transfers.csv", index=False)


def main() -> None:
    accounts, transfers = generate_tables()
    write_tables(Path("bank"), accounts[:ACCOUNT_COUNT], transfers)
    accounts.loc[ACCOUNT_COUNT:, "outcome"] = ""
    write_tables(Path("bank-today"), accounts, transfers)


if __name__ == "__main__":
    main()
