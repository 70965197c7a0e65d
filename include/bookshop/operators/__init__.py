"""The operators. Each stores its arguments untouched, and hands the work to a hook or to the engine.

* BookshopTableOperator
  * BookshopLoadOperator
    * BookshopFilesToWarehouseOperator
    * BookshopIncrementalOperator
      * BookshopSqlToWarehouseOperator
      * BookshopApiToWarehouseOperator
        * BookshopExportToWarehouseOperator
  * BookshopWarehouseToS3Operator
  * BookshopCheckOperator
    * HasRowsOperator
    * CountRowsOperator
* BookshopMirrorOperator
"""
